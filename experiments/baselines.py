"""The classical baselines: an SVM's margin, a sigmoid network on logic gates, and accuracies."""

from dataclasses import dataclass

import numpy as np
from sklearn.datasets import load_iris
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

import qbm
from qbm import plots
from qbm.study import Output, Study, Trial, summarise

CORNERS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
GATES = {"AND": [0, 0, 0, 1], "OR": [0, 1, 1, 1], "XOR": [0, 1, 1, 0]}


@dataclass(frozen=True)
class Settings:
    sampler: str = "neal"
    seed: int = 0
    n_seeds: int = 3
    n_updates: int = 2000
    datasets: tuple[str, ...] = ("iris", "digits")
    penalties: tuple[float, ...] = (0.1, 1.0, 100.0)


PRESETS = {"quick": {"n_seeds": 1, "n_updates": 150}, "paper": {"n_seeds": 10}}


def grid(s):
    yield from (Trial(margin, penalty=penalty) for penalty in s.penalties)
    yield from (Trial(gate, name=name, seed=s.seed) for name in GATES)
    for data in s.datasets:
        for seed in range(s.seed, s.seed + s.n_seeds):
            for model in ("RBMClassifier", "DBNClassifier"):
                own = {"sampler": s.sampler, "n_updates": s.n_updates}
                yield Trial(accuracy, s.n_updates / 60, 5, data=data, model=model, seed=seed, **own)
            for model in qbm.baselines.BASELINES:
                yield Trial(accuracy, 5, data=data, model=model, seed=seed)


def margin(penalty):
    """The petals of the two iris species that overlap."""
    flowers, species = load_iris(return_X_y=True)
    points, labels = flowers[species > 0, 2:], species[species > 0]
    svm = SVC(kernel="linear", C=penalty).fit(points, labels)
    row = {"width": 2 / np.linalg.norm(svm.coef_), "n_support_vectors": len(svm.support_)}
    plane = np.append(svm.coef_, svm.intercept_)
    return Output(
        row, {"points": points, "labels": labels, "support": svm.support_, "plane": plane}
    )


def gate(name, seed):
    network = MLPClassifier(
        (4,), activation="logistic", learning_rate_init=0.1, max_iter=5000, random_state=seed
    ).fit(CORNERS, GATES[name])
    square = np.mgrid[-0.25:1.25:60j, -0.25:1.25:60j].reshape(2, -1).T
    output = network.predict_proba(square)[:, 1].reshape(60, 60).T
    return Output({"accuracy": network.score(CORNERS, GATES[name])}, {"output": output})


def accuracy(data, model, seed, sampler=None, n_updates=None):
    if sampler is None:
        classifier = qbm.baselines.BASELINES[model](seed)
    else:
        classifier = getattr(qbm, model)(sampler=sampler, n_updates=n_updates, random_state=seed)
    if data == "iris":  # too small for one split
        folds = StratifiedKFold(3, shuffle=True, random_state=seed)
        scores = cross_val_score(
            classifier, *load_iris(return_X_y=True), cv=folds, error_score="raise"
        )
        return {"accuracy": scores.mean()}
    split = qbm.data.load(data)
    return {
        "accuracy": classifier.fit(split.train, split.train_labels).score(
            split.test, split.test_labels
        )
    }


def report(settings, results):
    figure, axes = plots.figure(
        1, len(settings.penalties), "A linear SVM on two iris species", sharey=True
    )
    for panel, trial in zip(axes, results.where("margin"), strict=True):
        points, (a, b, c) = trial.arrays["points"], trial.arrays["plane"]
        for label, name in ((1, "versicolor"), (2, "virginica")):
            panel.plot(*points[trial.arrays["labels"] == label].T, ".", label=name)
        support = points[trial.arrays["support"]]
        panel.plot(*support.T, "ko", fillstyle="none", mew=0.5, label="support vector")
        x = np.array([2.8, 7.1])
        for level, style in ((0, "k-"), (-1, "k:"), (1, "k:")):
            panel.plot(x, (level - c - a * x) / b, style)
        title = f"C = {trial.settings['penalty']:g}: margin {trial.rows.width[0]:.2f} cm"
        panel.set(title=title, xlabel="petal length (cm)", ylim=(0.8, 2.7))
    axes[0].set_ylabel("petal width (cm)")
    axes[-1].legend(fontsize="small")
    yield "svm", figure

    figure, axes = plots.figure(1, 3, "A 2-4-1 sigmoid network", (3, 2.8))
    for panel, trial in zip(axes, results.where("gate"), strict=True):
        extent, name = (-0.25, 1.25) * 2, trial.settings["name"]
        image = panel.imshow(
            trial.arrays["output"], "RdBu_r", vmin=0, vmax=1, origin="lower", extent=extent
        )
        for corner, target in zip(CORNERS, GATES[name], strict=True):
            panel.text(*corner, target, color="white", ha="center", va="center", weight="bold")
        panel.set(title=name, xticks=[0, 1], yticks=[0, 1])
    figure.colorbar(image, label="P(output = 1)")
    yield "gates", figure
    yield "accuracies", summarise(results["accuracy"], ["data", "model"], "accuracy")


if __name__ == "__main__":
    Study("baselines", Settings, grid, report, PRESETS).main()
