"""Do the papers' claims hang on our guesses? Each is tried under many protocols, drawn at random.

A protocol fixes every setting that Adachi and Henderson, or Crawford et al., leave unknown to us,
and all arms share it. See docs/protocols.md.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import binomtest

import qbm
from qbm import plots
from qbm.study import Study, Trial

# A list is a choice, and a pair is a range that is uniform in the logarithm.
RANGES = {
    "adachi": {
        "n_rows": [2000, 6000],
        "updates_per_iteration": [1, 10],
        "learning_rate": (0.01, 0.3),
        "weight_scale": (0.01, 1.0),
        "weight_decay": (1e-4, 1e-2),
        "reconstruction": ["probabilities", "bits"],
        "ridge": [0.0, 1e-4, 1e-2],
        "backprop_rate": (0.01, 1.0),
    },
    "crawford": {
        "learning_rate": (0.002, 0.03),
        "weight_scale": (0.1, 3.0),
        "beta": (1.0, 3.0),
        "units": ["binary", "spin"],
        "samples": ["sweep", "sweep-states", "uniform"],
        "refresh": ["everywhere", "successor"],
        "maze": ["plain", "random rewards", "windy"],
    },
}
MAZES = {"plain": {}, "random rewards": {"random_rewards": True}, "windy": {"wind": 0.2}}
# The arm that should win, and the one that it should beat. 20/100 is 20 iterations of pre-training
# and 100 of backpropagation.
CLAIMS = {
    "adachi": [
        ("annealer 20/100", "CD 50/800"),
        ("quench 20/100", "CD 50/800"),
        ("annealer 20/100", "CD 20/100"),
        ("annealer 20/100", "none 0/100"),
    ],
    "crawford": [("DBM", "RBM"), ("small QBM", "RBM"), ("small QBM", "small DBM")],
}


@dataclass(frozen=True)
class Settings:
    sampler: str = "sa:n_reads=400"  # Adachi's annealer
    quench: str = "sa:n_reads=400,n_sweeps=2,start=0.01"  # one hot sweep, and one at the target
    seed: int = 0
    papers: tuple[str, ...] = tuple(RANGES)
    n_protocols: int = 100
    data: str = "mnist-coarse"
    n_runs: int = 8  # of each agent
    n_steps: int = 500


PRESETS = {
    "quick": {"n_protocols": 4, "data": "digits-coarse", "n_runs": 4},
    "paper": {"n_protocols": 1000, "n_runs": 32},
}


def draw(paper, seed):
    rng = np.random.default_rng([seed, len(paper)])
    return {
        name: options[rng.integers(len(options))]
        if isinstance(options, list)
        else float(f"{np.exp(rng.uniform(*np.log(options))):.3g}")
        for name, options in RANGES[paper].items()
    }


def adachi(data, sampler, quench, seed, n_rows, updates_per_iteration, reconstruction, **training):
    """Test accuracy. A network that diverges counts as a guess."""
    images = qbm.data.load(data)
    chosen = np.random.default_rng(seed).permutation(len(images.train))[:n_rows]
    cd = qbm.samplers.ContrastiveDivergence(probabilities=reconstruction == "probabilities")
    arms = {
        "annealer 20/100": (qbm.samplers.without_population(sampler), 20, 100),
        "quench 20/100": (qbm.samplers.without_population(quench), 20, 100),
        "CD 20/100": (cd, 20, 100),
        "CD 50/800": (cd, 50, 800),
        "none 0/100": (cd, 0, 100),
    }
    for arm, (source, n_iterations, n_epochs) in arms.items():
        network = qbm.DBNClassifier(
            (32, 32), n_epochs, sampler=source, n_updates=n_iterations * updates_per_iteration,
            batch_size=len(chosen) // updates_per_iteration, recipe="classic", n_reports=1,
            random_state=seed, **training,
        )  # fmt: skip
        try:
            network.fit(images.train[chosen], images.train_labels[chosen])
            yield {"arm": arm, "score": network.score(images.test, images.test_labels)}
        except qbm.DivergenceError:
            yield {"arm": arm, "score": 1 / len(np.unique(images.test_labels))}


def crawford(n_runs, n_steps, seed, maze, samples, units, beta, **learning):
    """The mean fidelity while learning, by exact free energies. A QBM is small enough for them."""
    arms = {
        "RBM": {"model": "rbm", "units": "binary"},
        "DBM": {"model": "dbm", "units": units, "beta": beta},
        "small DBM": {"model": "dbm", "n_hidden": (3, 3), "units": units, "beta": beta},
        "small QBM": {"model": "qbm", "n_hidden": (3, 3), "gamma": 2.0, "beta": beta},
    }
    env = qbm.rl.Maze.crawford(**MAZES[maze])
    for arm, settings in arms.items():
        agent = qbm.rl.FreeEnergyAgent(
            optimiser="sgd", reward_range=None, n_runs=n_runs, random_state=seed,
            **settings | learning,
        )  # fmt: skip
        try:
            yield {"arm": arm, "score": agent.learn(env, n_steps, samples).history_.fidelity.mean()}
        except qbm.DivergenceError:
            yield {"arm": arm, "score": env.random_fidelity()}


def grid(s):
    for seed in range(s.seed, s.seed + s.n_protocols):
        if "adachi" in s.papers:
            arms = {"sampler": s.sampler, "quench": s.quench}
            yield Trial(adachi, 5, data=s.data, seed=seed, **arms, **draw("adachi", seed))
        if "crawford" in s.papers:
            effort = {"n_runs": s.n_runs, "n_steps": s.n_steps}
            yield Trial(crawford, s.n_runs, seed=seed, **effort, **draw("crawford", seed))


MARGINS = {"adachi": 0.01, "crawford": 0.03}  # a smaller lead may be the luck of one protocol


def halves(values, options):
    """Each protocol's setting, as one of its choices or as a half of its range."""
    if isinstance(options, list):
        return values.astype(str)
    middle = np.sqrt(options[0] * options[1])
    return np.where(values < middle, f"< {middle:.2g}", f"> {middle:.2g}")


def report(settings, results):
    verdicts = []
    for paper in results.names:
        table, claims = results[paper], CLAIMS[paper]
        scores = table.pivot(index="seed", columns="arm", values="score")
        protocols = table.groupby("seed").first()
        figure, axes = plots.figure(1, len(claims), size=(3.4, 4.6), sharey=True)
        for panel, (winner, loser) in zip(axes, claims, strict=True):
            leads = scores[winner] - scores[loser]
            holds = leads > MARGINS[paper]
            low, high = binomtest(int(holds.sum()), len(holds)).proportion_ci()
            verdicts.append(
                {"paper": paper, "claim": f"{winner} beats {loser}", "holds": holds.mean()}
                | {"low": low, "high": high, "reversed": (leads < -MARGINS[paper]).mean()}
                | {"median_lead": leads.median(), "protocols": len(holds)}
            )
            for name, options in RANGES[paper].items():
                shares = holds.groupby(halves(protocols[name], options)).mean()
                panel.barh([f"{name.replace('_', ' ')} {k}" for k in shares.index], shares)
            panel.axvline(holds.mean(), color="grey", linestyle="--")
            panel.set(title=f"{winner}\nbeats {loser}", xlabel="share of protocols", xlim=(0, 1))
        axes[0].invert_yaxis()
        yield f"{paper}-settings", figure
        yield f"{paper}-protocols", protocols[list(RANGES[paper])].join(scores).reset_index()
    yield "claims", pd.DataFrame(verdicts)


if __name__ == "__main__":
    Study("protocols", Settings, grid, report, PRESETS).main()
