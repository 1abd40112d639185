"""A small study, which the environment can tell to misbehave at one trial."""

import os
import signal
import time
from dataclasses import dataclass

import qbm
from qbm.study import Study, Trial, summarise


@dataclass(frozen=True)
class Settings:
    sampler: str = "sa"
    seed: int = 0
    n_seeds: int = 6
    sizes: tuple[int, ...] = (2,)


def grid(s):
    return [
        Trial(fit, size=n, sampler=s.sampler, seed=s.seed + k)
        for n in s.sizes
        for k in range(s.n_seeds)
    ]


def fit(size, sampler, seed):
    if seed == 3 and (trouble := os.environ.get("TROUBLE")):
        if trouble == "hang":
            print("hanging", flush=True)
            time.sleep(60)
        assert trouble == "kill", "the trial failed on purpose"
        os.kill(os.getpid(), signal.SIGKILL)
    rows = qbm.data.bars_and_stripes(2)
    model = qbm.RBM(size, sampler=sampler, n_updates=10, random_state=seed).fit(rows)
    return {"score": model.score(rows), "note": "=1+1"}


def report(settings, results):
    figure, (axes,) = qbm.plots.figure()
    qbm.plots.bars(axes, results["fit"], "score", "size")
    return {"scores": figure, "summary": summarise(results["fit"], "size", "score")}.items()


STUDY = Study("small", Settings, grid, report)
if __name__ == "__main__":
    STUDY.main()
