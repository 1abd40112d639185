"""A move that the package does not have serves training and every answer."""

import numpy as np
import pytest

import qbm
from qbm.montecarlo import MOVES
from tests.trained import two_modes


@pytest.fixture
def accepted(force_sampling):
    """Adds a move that turns every spin over, and lists how many chains took it at each call."""
    counts = []

    def invert(target, chains, guide, rng):
        chains, moved = chains.metropolis(target.weigh(-chains.states), 0.0, rng)
        counts.append(moved.sum())
        return chains

    force_sampling()
    usual, MOVES[:] = MOVES.copy(), [invert]
    yield counts
    MOVES[:] = usual


def test_a_new_move_serves_training_a_likelihood_draws_and_a_classifier(accepted, force_sampling):
    """With no other move, only this one can carry a chain between two opposite modes."""

    def uses_it(call, *arguments):
        accepted.clear()
        result = call(*arguments)
        assert sum(accepted) > 0
        return result

    rows, settings = two_modes(12), {"sampler": "sa", "n_updates": 400, "random_state": 0}
    model = uses_it(qbm.RBM(4, **settings).fit, rows)
    assert uses_it(model.sample, 2000).mean() == pytest.approx(rows.mean(), abs=0.05)
    found = uses_it(model.log_likelihood, rows)
    assert abs(found.value - model.log_likelihood(rows, "exact").value) < 4 * found.stderr < 0.3

    classifier = qbm.RBMClassifier(4, weight_decay=1e-4, **settings)
    uses_it(classifier.fit, rows[:, 1:], rows[:, 0])
    blank = np.full((1, 11), np.nan)
    sampled = uses_it(classifier.predict_proba, blank)
    force_sampling(False)
    assert sampled == pytest.approx(classifier.predict_proba(blank), abs=0.15)
