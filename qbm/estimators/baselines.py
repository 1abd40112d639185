"""Baselines from scikit-learn. Each tunes itself by cross-validation on its training rows."""

from typing import Any

from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC


def _tuned(model: Any, grid: dict[str, Any], random_state: int, cv: Any) -> GridSearchCV:
    folds = cv or StratifiedKFold(3, shuffle=True, random_state=random_state)
    pipeline = Pipeline([("scale", MinMaxScaler((-1, 1))), ("model", model)])
    return GridSearchCV(
        pipeline, {f"model__{key}": values for key, values in grid.items()}, cv=folds
    )


def linear_svm(random_state: int = 0, cv: Any = None) -> GridSearchCV:
    """A soft-margin SVM with the hinge loss, one class against another."""
    return _tuned(SVC(kernel="linear"), {"C": [0.003, 0.03, 0.3, 3, 30]}, random_state, cv)


def rbf_svm(random_state: int = 0, cv: Any = None) -> GridSearchCV:
    grid = {"C": [1, 10, 100], "gamma": ["scale", 0.003, 0.03, 0.3]}
    return _tuned(SVC(kernel="rbf"), grid, random_state, cv)


def sigmoid_network(
    random_state: int = 0, cv: Any = None, hidden: tuple[tuple[int, ...], ...] = ((64,), (32, 32))
) -> GridSearchCV:
    """A multilayer network of sigmoid units, chosen among the shapes `hidden`."""
    # Sigmoid networks begin on a plateau, where the usual patience of 10 epochs gives up.
    network = MLPClassifier(
        activation="logistic",
        learning_rate_init=0.01,
        max_iter=2000,
        n_iter_no_change=60,
        random_state=random_state,
    )
    grid = {"hidden_layer_sizes": list(hidden), "alpha": [1e-4, 1e-2, 1e-1]}
    return _tuned(network, grid, random_state, cv)


BASELINES = {"linear SVM": linear_svm, "RBF SVM": rbf_svm, "sigmoid network": sigmoid_network}
