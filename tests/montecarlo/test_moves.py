"""Every move keeps its target, and one that the package does not have serves every answer."""

import numpy as np
import pytest

import qbm
from qbm.montecarlo import MOVES, Chains, Guide, IsingTarget
from qbm.montecarlo.moves import jump, jump_blocks
from qbm.montecarlo.scales import block_tree, broad_fields, conditional_means, ward_groups
from qbm.support.state import nest
from tests import reference
from tests.trained import small, two_modes


@pytest.mark.parametrize("is_tested", [True, False])
@pytest.mark.parametrize("kind", ["tall", "graph"])
@pytest.mark.parametrize("move", [jump, jump_blocks])
def test_jumps_keep_unequal_modes_only_by_their_test(move, kind, is_tested, rng, monkeypatch):
    """The centres, narrow and broad, hold the two modes in the wrong shares."""
    problem = small(kind).machine_.problem
    target, states = IsingTarget(problem), reference.all_spins(problem.n_spins).astype(np.int8)
    chances = reference.probabilities(problem)
    starts = states[rng.choice(len(states), 8000, p=chances)]
    is_rare = states[:, :5].sum(axis=1) < 0
    tilted = np.sqrt(chances) * (1 + 9 * is_rare)
    centres = states[rng.choice(len(states), 64, p=tilted / tilted.sum())]
    means = conditional_means(target, centres)
    memory = nest("blocks", block_tree(means, rng)) | {"stranded": np.array(1.0)}
    guide = Guide(centres, memory, broad_fields(ward_groups(means, rng), problem.beta))
    if not is_tested:
        tested = Chains.metropolis
        monkeypatch.setattr(Chains, "metropolis", lambda c, new, _, r: tested(c, new, 1e9, r))

    chains = first = target.weigh(starts[:, None, target.retained])
    for _ in range(40):
        chains = move(target, chains, guide, rng)
    assert (chains.states != first.states).any(axis=(1, 2)).mean() > 0.02
    deviation = reference.worst_deviation(problem, target.completed(chains, rng)[:, 0])
    assert deviation < 4.5 if is_tested else deviation > 10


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
