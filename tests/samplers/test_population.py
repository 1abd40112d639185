"""Each step of the population method against enumeration, on trained models with unequal modes."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from scipy.special import logsumexp

from qbm.ising import LayeredGraph, Samples, SparseGraph
from qbm.ising.ensemble import resample
from qbm.montecarlo import Chains, Guide, IsingTarget
from qbm.montecarlo.moves import jump
from qbm.samplers import Annealer, Exact, Population, QuantumAnnealer
from qbm.support.errors import InputError
from tests import reference, trained
from tests.reference import GRAPHS, all_spins, random_problem, worst_deviation

N_CHAINS = 6000


def tilted(problem, by):
    """The same modes, with other weights."""
    return replace(problem, fields=problem.fields + by / problem.n_spins)


def exact_chains(target, rng):
    problem = target.problem
    states = Exact(n_reads=N_CHAINS).draw(problem, rng).spins[:, :, None]
    if problem.gamma:  # the sweeps grow world lines inside each mode
        states = QuantumAnnealer().abilities.sweep(problem, states, 20, rng).slices
    return target.weigh(states[0][..., target.retained])


@pytest.mark.parametrize(
    "graph",
    [*GRAPHS.values(), LayeredGraph((2, 3, 2, 3)), SparseGraph(3, []), LayeredGraph((2, 7))],
)
def test_summing_out_matches_enumeration(graph):
    problem = random_problem(graph, scale=1.5, beta=0.7)
    target, states = IsingTarget(problem), all_spins(graph.n_spins)
    retained = states[:, target.retained]
    log_weights = reference.log_weights(problem) + problem.beta * problem.offset
    wanted = [logsumexp(log_weights[(retained == row).all(axis=1)]) for row in retained[::7]]
    assert target.weigh(retained[::7, None]).log_p == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize(
    "graph", [LayeredGraph((1100, 3)), SparseGraph(400, list(nx.cycle_graph(401).edges)[2:-1])]
)
def test_summing_out_a_wide_or_a_sparse_model(graph, rng):
    problem = random_problem(graph, scale=2.0)
    target, spins = IsingTarget(problem), rng.choice([-1, 1], (1, 5, graph.n_spins))
    summed = np.setdiff1d(range(graph.n_spins), np.arange(graph.n_spins)[target.retained])
    spins[..., summed] = 0
    fields = problem.local_fields(spins)[0][:, summed]
    wanted = np.logaddexp(fields, -fields).sum(axis=1) - problem.energies(spins)[0] + problem.offset
    assert target.weigh(spins[0][:, None, target.retained]).log_p == pytest.approx(wanted, abs=5e-3)


def test_world_lines_sum_to_the_trotter_partition_function():
    problem = random_problem(LayeredGraph((3, 2)), scale=1.0, beta=1.5, gamma=0.8)
    lines, tau = all_spins(8).reshape(-1, 4, 2), 1.5 / 4
    log_z = logsumexp(IsingTarget(problem).weigh(lines).log_p) + 20 * np.log(np.cosh(tau * 0.8))
    field = replace(random_problem(problem.graph, scale=0), offset=[0], beta=tau, gamma=0.8)
    step = np.exp(-tau * (reference.energies(problem) - problem.offset))[:, None]
    transfer = np.linalg.matrix_power(step * reference.density(field), 4)
    assert log_z == pytest.approx(np.log(np.trace(transfer)), abs=1e-4)


@pytest.mark.parametrize("kind", trained.KINDS)
@pytest.mark.parametrize("tested", [True, False])
def test_jumps_weigh_the_modes_only_under_the_metropolis_test(kind, tested, rng, monkeypatch):
    if not tested:
        monkeypatch.setattr(
            "qbm.montecarlo.chains.accepts", lambda ratios, rng: np.ones(len(ratios), bool)
        )
    problem = trained.small(kind).machine_.problem
    wrong, target = IsingTarget(tilted(problem, 2.0)), IsingTarget(problem)
    chains = target.weigh(exact_chains(wrong, rng).states)
    before = target.completed(chains, rng)[:, 0]
    assert worst_deviation(problem, before) > 20
    centres = Exact(n_reads=200).draw(tilted(problem, 1.2), rng).spins[0].astype(np.float32)
    for _ in range(150 if problem.gamma else 60):
        chains = jump(target, chains, Guide(centres, {}), rng)
    after = target.completed(chains, rng)[:, 0]
    assert worst_deviation(problem, after) < 4 if tested else worst_deviation(problem, after) > 20


@pytest.mark.parametrize("kind", trained.KINDS)
@pytest.mark.parametrize("weighted", [True, False])
def test_chains_follow_a_changing_model_only_by_their_weights(kind, weighted, rng, monkeypatch):
    monkeypatch.setattr(
        "qbm.montecarlo.chains.accepts", lambda ratios, rng: np.zeros(len(ratios), bool)
    )
    if not weighted:
        monkeypatch.setattr(Chains, "from_state", lambda state, weigh: weigh(state["chains"]))
    first = trained.small(kind).machine_.problem
    chains, sampler = (
        exact_chains(IsingTarget(first), rng),
        Population(n_reads=N_CHAINS, n_sweeps=1),
    )
    state = chains.to_state()
    sizes = []
    for tilt in np.linspace(0, 4, 9):
        samples, state = sampler.read(problem := tilted(first, tilt), state, rng)
        sizes.append(samples.effective_size[0])
    means, pairs = samples.moments(np.ones(1))
    error = np.abs(np.concatenate([means[0], pairs[0]]) - reference.moments(problem)).max()
    stderr = 1 / np.sqrt(0.2 * N_CHAINS)  # a fifth of the chains began in the mode that wins
    assert error < 3 * stderr if weighted else error > 10 * stderr
    assert not weighted or (np.diff(sizes) > 0).any()  # it resampled


def test_weights_counts_and_resampling(rng):
    problem, spins = random_problem(GRAPHS["rbm"]), np.ones((1, 3, 7))
    samples = Samples(problem, spins, np.array([[2, 1, 1]]), log_weights=np.log([[1, 2, 4]]) + 900)
    assert samples.weights[0] == pytest.approx([0.25, 0.25, 0.5])
    assert samples.effective_size == pytest.approx(8**2 / (1 + 1 + 4 + 16))
    assert np.bincount(resample(samples.weights[0], 8, rng)).tolist() == [2, 2, 4]


def test_a_population_refuses_a_batch_and_a_baseline(rng):
    with pytest.raises(InputError, match="cannot sample a batch"):
        Population(annealer=Annealer()).draw(random_problem(GRAPHS["rbm"], batch=2), rng)
    with pytest.raises(InputError, match="must be an annealer"):
        Population(annealer=Exact())
