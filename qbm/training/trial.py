"""Choosing the weight decay on held-out training rows.

One short run walks from a strong decay to a weak one, and its rate falls to zero at each. It stops
once the held-out score has twice been clearly under its best: a level score may only mean that
nothing is learned yet. The real run then starts afresh, on all rows.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from qbm.data.rows import Rows
from qbm.ising import Array
from qbm.support.progress import progress_bar
from qbm.support.state import State
from qbm.training.stages import Stage

FEWEST_ROWS = 20
_STRENGTHS = (10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01)  # the decay times the number of rows
_WEAKER = (3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5)  # for a network that has not yet learned twice
_ONE_IN = 5
_PATIENCE = 2
_CLEARLY = 0.05  # as a share of the best score, or in nats if that is less


def held_out_weights(
    rows: Rows, classes: Array | None, most: int, rng: np.random.Generator
) -> Array:
    """How much of each row's weight to hold out: a fifth of all, on up to about `most` rows.

    Repeats are held out one by one, as they would be if each were a row. Other rows go whole, with
    each class in its share.
    """
    weights = np.ones(rows.n_rows) if rows.weights is None else rows.weights
    if rows.has_repeats and weights.max() > 1:
        share = 1 / _ONE_IN if rows.n_rows <= most else min(1 / _ONE_IN, most / weights.sum())
        while not 0 < (out := rng.binomial(weights.astype(np.int64), share)).sum() < weights.sum():
            pass
        return out.astype(float)
    order = rng.permutation(rows.n_rows)
    if classes is not None:
        order = order[np.argsort(classes[order], kind="stable")]
    step = max(_ONE_IN, len(order) // most)
    return weights * np.isin(np.arange(rows.n_rows), order[step - 1 :: step])


def noise(scores: list[float], n_held_out: int, classifies: bool) -> float:
    """How far under the best a score may lie by luck.

    From row to row, neighbouring decays differ by about a nat, or by half of a classifier's loss.
    A classifier keeps at least half of its gain over the strongest decay, which may learn nothing.
    """
    if not classifies:
        return float(n_held_out**-0.5)
    return float(min(-max(scores) / n_held_out**0.5, max(scores) - scores[0]) / 2)


def _is_clearly_less(score: float, other: float) -> bool:
    return score < other - _CLEARLY * min(abs(other), 1)


def _is_at_the_edge(scores: list[float], k: int) -> bool:
    """Whether the decay k is the first that learned, or a stronger one costs more than a weaker."""
    if not 0 < k < len(scores) - 1:
        return False
    before, here = (_is_clearly_less(scores[0], score) for score in scores[k - 1 : k + 1])
    return (here and not before) or scores[k + 1] > scores[k - 1]


def try_decays(
    stage: Callable[[float], Stage],
    judge: Callable[[State], dict[str, float]],
    n_rows: int,
    is_network: bool,
    tolerance: Callable[[list[float]], float],
) -> list[dict[str, Any]]:
    """A record for each decay tried. `stage(decay)` must repeat its schedule past its length.

    `judge` gives a "score". The strongest decay within `tolerance(scores)` of the best is "chosen".

    Too strong a decay takes a network to a constant, from which it does not come back, and a longer
    run can fall where a short one stood. So a network starts afresh at each decay, and takes the
    next weaker one if the best is at the edge of that fall.
    """
    records: list[dict[str, Any]] = []
    state: State = {}
    with progress_bar("Choosing the weight decay") as task:
        for k, strength in enumerate(_STRENGTHS + _WEAKER * is_network):
            if k >= len(_STRENGTHS) and _is_clearly_less(records[0]["score"], records[-2]["score"]):
                break
            started, built = time.process_time(), stage(strength / n_rows)
            state, length = built.start() if is_network or not k else state, built.length({})
            n_tried = max(k + 1, len(_STRENGTHS))
            for step in range(length):
                task.done, task.total = k * length + step, n_tried * length
                state = built.update(state, step if is_network else k * length + step)
            records.append({"weight_decay": strength / n_rows} | judge(state))
            records[-1]["cpu_seconds"] = time.process_time() - started
            best = max(record["score"] for record in records)
            latest = records[-_PATIENCE:]
            if k >= _PATIENCE and all(_is_clearly_less(r["score"], best) for r in latest):
                break
    scores = [record["score"] for record in records]
    chosen = next(k for k, found in enumerate(scores) if found >= best - tolerance(scores))
    chosen += is_network and _is_at_the_edge(scores, chosen)
    return [record | {"chosen": k == chosen} for k, record in enumerate(records)]


def best_of(records: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return next(record for record in records if record["chosen"])


def wants_more(records: Sequence[dict[str, Any]]) -> bool:
    """Whether the score still rose among the weakest decays, so that overfitting is no danger."""
    return len(records) == len(_STRENGTHS) and records.index(best_of(records)) >= len(records) - 2
