"""Six benchmarks of density estimation, beside the published table. See docs/density.md.

Each data set has a few candidate machines, and its validation rows choose among them. `--datasets`
also takes other names, and files of your own: these get the candidates in OTHERS.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import qbm
from qbm import plots
from qbm.study import Study, Trial

# Mean test log-likelihoods: MADE's, and the best that we know of. The page gives their sources.
PUBLISHED = {
    "nltcs": (-6.04, -5.99, "VAE, CMCLT and LearnPSDD"),
    "plants": (-12.32, -12.26, "CMCLT"),
    "baudio": (-38.95, -38.67, "VAE"),
    "jester": (-52.23, -51.29, "LearnPSDD"),
    "dna": (-82.77, -79.66, "MADE with mask sampling"),
    "mushrooms": (-9.68, -9.55, "DARN"),
}
# Model, hidden units, weight decay, L1 penalty, learning rate and updates. A BoltzmannMachine also
# couples every pair of visible units.
CANDIDATES = {
    "nltcs": [("RBM", n, 2e-5, l1, 0.03, 8000) for n in (40, 200) for l1 in (0.0, 1e-4)],
    "plants": [("RBM", 400, 1e-5, l1, 0.03, 30_000) for l1 in (0.0, 2e-5, 6e-5)],
    "baudio": [
        ("RBM", 300, l2, l1, 0.01, 16_000) for l2, l1 in ((1.2e-3, 0), (3e-4, 3e-4), (8e-4, 2e-4))
    ],
    "jester": [
        ("RBM", 300, l2, l1, 0.01, 12_000) for l2, l1 in ((3e-3, 0), (2e-3, 3e-4), (1e-3, 6e-4))
    ],
    "dna": [
        ("BoltzmannMachine", n, 0.0, l1, 0.03, 8000)
        for n, l1 in ((0, 0.005), (8, 0.005), (8, 0.004))
    ],
    "mushrooms": [
        ("RBM", 100, l2, l1, 0.05, 30_000) for l2, l1 in ((1e-5, 1e-4), (0, 5e-5), (0, 2e-4))
    ],
}
OTHERS = [("RBM", 100, decay, 0.0, 0.02, 8000) for decay in (1e-4, 1e-3, 1e-2)]


@dataclass(frozen=True)
class Settings:
    sampler: str = "sa"
    seed: int = 0
    datasets: tuple[str, ...] = tuple(PUBLISHED)
    effort: float = 1.0  # the share of each candidate's updates


PRESETS = {"quick": {"datasets": ("digits",), "effort": 0.2}, "paper": {"effort": 5.0}}


def fit(data, model, n_hidden, sampler, seed, **training):
    rows = qbm.data.load(data, validation=1 / 6)
    machine = getattr(qbm, model)(n_hidden=n_hidden, sampler=sampler, random_state=seed, **training)
    machine.set_params(batch_size=256).fit(rows.train)
    test, validation = machine.log_likelihood(rows.test), machine.score(rows.validation)
    return {
        "validation": validation,
        "test": test.value,
        "stderr": test.stderr,
        "converged": test.converged,
        "method": test.method,
    }


def grid(s):
    for data in s.datasets:
        for model, n_hidden, decay, l1, rate, n_updates in CANDIDATES.get(data, OTHERS):
            n_updates = max(1, round(s.effort * n_updates))
            yield Trial(
                fit, n_updates / 200, data=data, model=model, n_hidden=n_hidden, weight_decay=decay,
                l1_penalty=l1, learning_rate=rate, n_updates=n_updates, sampler=s.sampler,
                seed=s.seed,
            )  # fmt: skip


def report(settings, results):
    table = results["fit"].assign(cpu_minutes=[trial.cpu_seconds / 60 for trial in results.trials])
    # An estimate whose two starts disagree is chosen only if no other is left.
    ranked = table.sort_values(["converged", "validation"], ascending=False)
    chosen = ranked.groupby("data").head(1).sort_index().set_index("data")
    chosen["cpu_minutes"] = table.groupby("data")["cpu_minutes"].sum()
    chosen = chosen.join(pd.DataFrame(PUBLISHED, ["MADE", "best", "best_by"]).T.infer_objects())

    figure, axes = plots.figure(1, len(chosen), size=(2.1, 2.8))
    for panel, (name, row) in zip(axes, chosen.iterrows(), strict=True):
        panel.errorbar(["qbm"], [row["test"]], [2 * row["stderr"]], fmt="o", capsize=3)
        if np.isfinite(row["MADE"]):
            panel.plot(["MADE", "best"], [row["MADE"], row["best"]], "s")
        panel.set(title=name, xmargin=0.25, ymargin=0.2)
    axes[0].set(ylabel="test log-likelihood")
    yield "likelihoods", figure
    shown = ["test", "stderr", "converged", "MADE", "best", "best_by", "cpu_minutes", "model"]
    yield "chosen", chosen[[*shown, "n_hidden", "weight_decay", "l1_penalty"]].reset_index()


if __name__ == "__main__":
    Study("density", Settings, grid, report, PRESETS).main()
