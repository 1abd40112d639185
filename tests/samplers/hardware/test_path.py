"""Embedding, gauges, voting and limits."""

import json
from dataclasses import replace

import dimod
import neal
import networkx as nx
import numpy as np
import pytest
from dwave.embedding import verify_embedding
from dwave.graphs import pegasus_graph

import qbm
from qbm.ising import LayeredGraph, Problem
from qbm.ising.bqm import to_bqm
from qbm.ising.networks import index_graph
from qbm.samplers import StructuredSampler, Virtual, VirtualQPU, resolve
from tests.reference import GRAPHS, SecretTemperature, random_problem, worst_deviation

PATTERNS = qbm.data.bars_and_stripes(3)
SMALL = {"chimera": 6, "pegasus": 5, "zephyr": 3}


class Chip(dimod.Sampler, dimod.Structured):
    """Exact draws of the physical problem, on any graph, that notes what it was sent."""

    parameters = {"num_reads": [], "seed": []}  # noqa: RUF012
    properties = nodelist = edgelist = None

    def __init__(self, graph, beta=2.0, **properties):
        self.nodelist, self.edgelist, self.properties = list(graph), list(graph.edges), properties
        self.source, self.calls = SecretTemperature(beta, merge=True, shuffle=True), []

    def sample(self, bqm, num_reads=1, seed=None):
        self.calls.append((bqm, num_reads))
        return self.source.sample(bqm, num_reads, seed)


@pytest.mark.parametrize(
    "graph", [LayeredGraph((14, 9)), LayeredGraph((5, 6, 4)), GRAPHS["complete"], GRAPHS["ring"]]
)
@pytest.mark.parametrize("topology", SMALL)
def test_embeddings_are_valid_and_disjoint_around_dead_qubits(topology, graph, rng):
    sampler = Virtual(topology=topology, size=SMALL[topology])
    state = sampler.prepare(random_problem(graph), rng)
    copies, qubits, spins = (state[f"embedding/{name}"] for name in ("copies", "qubits", "spins"))
    assert len(set(qubits)) == len(qubits)
    source = nx.empty_graph(graph.n_spins)
    source.add_edges_from(graph.edges.tolist())
    for copy in set(copies):
        chains = {spin: qubits[(copies == copy) & (spins == spin)].tolist() for spin in source}
        assert verify_embedding(chains, source, sampler.chip.graph)


@pytest.mark.parametrize("gauges", ["random", "layers"])
def test_reads_through_gauges_and_chains_match_enumeration(gauges, rng):
    problem = random_problem(LayeredGraph((3, 3)), batch=3, groups=3, scale=0.3)
    sampler = StructuredSampler(
        sampler=Chip(nx.hypercube_graph(4)),
        n_reads=6000,
        beta=2.0,
        track=False,
        gauges=gauges,
        n_gauges=4,
    )
    state = sampler.prepare(problem, rng)
    assert sampler.abilities.cost.plan(state, 6000, 3).longest_chain > 1
    samples, _ = sampler.read(problem, state, rng)
    for row in range(3):
        assert worst_deviation(problem, samples.spins[row], row=row) < 4
        assert worst_deviation(replace(problem, beta=1.5), samples.spins[row], row=row) > 5


def test_tied_chains_are_unbiased_and_voting_can_drop_them(rng):
    problem = Problem.single(
        GRAPHS["complete"].subgraph(np.arange(7) < 3)[0], np.full(3, 1e-9), np.zeros(3)
    )
    sampler = StructuredSampler(
        sampler=Chip(nx.cycle_graph(6)), n_reads=4000, beta=1.0, chain_strength=1e-6
    )
    assert abs(sampler.draw(problem, rng).spins.mean(axis=1)).max() < 4 / np.sqrt(4000)
    assert replace(sampler, vote=1.0).draw(problem, rng).counts.sum() == pytest.approx(
        4000 / 8, rel=0.2
    )


def test_reads_are_split_to_fit_the_limits(rng):
    chip = Chip(nx.complete_graph(7), num_reads_range=[1, 100])
    samples = StructuredSampler(sampler=chip, n_reads=250, beta=2.0).draw(
        random_problem(GRAPHS["rbm"]), rng
    )
    assert samples.counts.sum() == 250 and len(chip.calls) == 3
    long = Virtual(size=2, n_reads=6000, max_copies=1, beta=5.0, annealing_time=0.5)
    assert long.draw(random_problem(GRAPHS["ring"]), rng).counts.sum() == 6000


def test_the_saved_model_is_the_sampled_one():
    chip = Chip(nx.complete_graph(3), 1.0, h_range=[-1, 1], j_range=[-1, 1])
    bqm = dimod.BQM({0: 0, 1: 0, 2: 0}, {(0, 2): 5, (1, 2): -0.5}, 0, "SPIN")
    sampler = StructuredSampler(sampler=chip, beta=1.0, track=False)
    with pytest.raises(qbm.InputError, match="beyond what this device can hold"):
        qbm.samplers.as_dimod(sampler).sample(bqm)
    model = qbm.RBM.from_bqm(bqm, [0, 1], sampler=sampler, learning_rate=1e-9)
    with pytest.warns(UserWarning, match="1 of the model's couplings.*from 5 to 1"):
        model.partial_fit([[0, 1]])
    sent, saved = (
        sorted(map(abs, b.quadratic.values())) for b in (chip.calls[-1][0], model.to_bqm("SPIN"))
    )
    assert sent == pytest.approx([0.5, 1]) and saved == pytest.approx(sent)


def test_adachis_layout_drops_the_couplings_of_dead_qubits(rng):
    sampler = Virtual(
        topology="chimera", size=8, dead=8, embedding="adachi", gauges="layers", beta=2.0
    )
    model = qbm.RBM(32, sampler=sampler, n_updates=2).fit(rng.integers(2, size=(9, 32)))
    assert (model.components_ == 0).sum() == 32


@pytest.mark.parametrize("topology", SMALL)
def test_training_through_chains_does_not_diverge(topology):
    sampler = f"virtual-qpu:topology={topology},size={SMALL[topology]}"
    model = qbm.RBM(12, sampler=sampler, n_updates=400, learning_rate=0.1, random_state=0).fit(
        PATTERNS
    )
    assert model.score(PATTERNS) > -3.7
    assert model.history_["chain_breaks"].max() < 0.05


def test_the_models_own_graph_is_used_and_its_temperature_tracked():
    qpu = VirtualQPU("chimera", 1, dead=0, beta=2.0, drift=0, seed=0)
    model = qbm.BoltzmannMachine(
        qpu.to_networkx_graph(),
        range(4),
        sampler=qpu,
        n_updates=150,
        learning_rate=0.2,
        random_state=0,
    )
    rows = qbm.data.bars_and_stripes(2)
    assert model.plan(rows)["embedding"][0] == "native"
    assert model.fit(rows).history_["beta"].iloc[-1] == pytest.approx(2.0, rel=0.1)


def test_a_structure_around_a_software_annealer_trains():
    graph, rows = nx.hypercube_graph(4), qbm.data.bars_and_stripes(2)
    sampler = dimod.StructureComposite(
        neal.SimulatedAnnealingSampler(), list(graph), list(graph.edges)
    )
    settings = {"n_updates": 60, "learning_rate": 0.3, "recipe": "centred", "random_state": 0}
    model = qbm.RBM(2, sampler=sampler, **settings).fit(rows)
    assert model.score(rows) > -2.45 and model.history_["qpu_seconds"].max() == 0


def test_both_phases_and_agents_run_on_the_device():
    deep = qbm.DBM(
        (4, 3),
        "sampler",
        sampler="virtual-qpu:size=4",
        n_updates=60,
        learning_rate=0.3,
        random_state=0,
    )
    assert set(deep.plan(PATTERNS)["phase"]) == {"model", "data"}
    assert deep.fit(PATTERNS).score(PATTERNS) > -5.6
    agent = qbm.rl.FreeEnergyAgent(
        "dbm", (2, 2), sampler="virtual-qpu:size=4,n_reads=32", random_state=0
    )
    assert agent.learn(qbm.rl.Maze("R."), 100, n_reports=1).history_["fidelity"].item() == 1
    assert agent.diagnostics_["qpu_seconds"] > 0


def test_an_agent_of_binary_units_stays_within_the_range_of_fields():
    agent = qbm.rl.FreeEnergyAgent(
        "dbm", units="binary", sampler="virtual-qpu:size=4,n_reads=8", weight_scale=9.0,
        reward_range=None, random_state=0, **qbm.rl.two_chimera_cells(),
    )  # fmt: skip
    assert np.isfinite(agent.learn(qbm.rl.Maze("R."), 30, n_reports=1).q_values().value).any()


def test_a_transverse_field_must_be_stated(rng):
    problem = random_problem(GRAPHS["ring"], beta=2.0, gamma=0.5, scale=0.2)
    for settings in ("size=2", "size=2,beta=2,gamma=1"):
        with pytest.raises(qbm.InputError, match="no gamma setting"):
            resolve(f"virtual-qpu:{settings}").draw(problem, rng)
    assert resolve("virtual-qpu:size=2,beta=2,gamma=0.5").draw(problem, rng).spins.shape == (
        1,
        128,
        6,
    )


def test_a_model_too_large_for_the_chip_is_refused():
    with pytest.raises(qbm.InputError, match="No embedding"):
        qbm.RBM(100, sampler="virtual-qpu:size=2").fit(PATTERNS)


def test_the_virtual_qpu_is_a_thermal_structured_sampler_that_scales_by_default():
    qpu = VirtualQPU("chimera", 1, dead=0, beta=1.0, drift=0, noise=0, bias=0, seed=0)
    dimod.testing.assert_structured_api(qpu)
    problem = random_problem(LayeredGraph((4, 4)), scale=0.25)
    for auto_scale in (False, True):
        answer = qpu.sample(to_bqm(problem), num_reads=4000, auto_scale=auto_scale)
        dimod.testing.assert_sampleset_energies(answer, to_bqm(problem))
        assert len(answer) <= 256 and answer.info["timing"]["qpu_access_time"] > 15_000
        assert (
            worst_deviation(problem, answer.record.sample, answer.record.num_occurrences) > 4
        ) == auto_scale


@pytest.mark.parametrize(
    ("fields", "couplings", "parameters"),
    [
        ({0: 3}, {}, {"auto_scale": False}),
        ({0: np.nan}, {}, {}),
        ({}, {(0, 4): 1.5}, {"auto_scale": False}),
        ({}, {(0, 4): -2, (0, 5): -2, (0, 6): -2, (0, 7): -2, (0, 16): -2}, {"auto_scale": False}),
        ({}, {(0, 1): 1}, {}),
        ({99: 1}, {}, {}),
        ({0: 1}, {}, {"num_reads": 20_000}),
        ({0: 1}, {}, {"num_reads": 10_000}),
        ({0: 1}, {}, {"seed": 1}),
        ({0: 1}, {}, {"initial_state": {0: 1}}),
        ({0: 1}, {}, {"anneal_schedule": [(0, 1), (5, 0.5), (9, 1)]}),
        ({0: 1}, {}, {"anneal_schedule": [(0, 1), (5, 0.5), (9, 1)], "initial_state": {1: 1}}),
        ({0: 1}, {}, {"annealing_time": 0.1}),
        ({0: 1}, {}, {"annealing_time": 5, "anneal_schedule": [(0, 0), (5, 1)]}),
        ({0: 1}, {}, {"anneal_schedule": [(0, 0), (5, 0.5), (5.1, 1)]}),
    ],
)
def test_the_virtual_qpu_rejects_what_a_qpu_rejects(fields, couplings, parameters):
    with pytest.raises((qbm.InputError, dimod.BinaryQuadraticModelStructureError)):
        VirtualQPU("chimera", 2, dead=0).sample_ising(fields, couplings, **parameters)


@pytest.mark.parametrize("topology", SMALL)
def test_a_shallow_reverse_anneal_returns_its_start_through_gauges_and_chains(topology, rng):
    problem = random_problem(LayeredGraph((14, 9)), scale=0.05)
    starts, device = rng.choice([-1, 1], (5, 23)), Virtual(topology=topology, size=SMALL[topology])
    assert device.abilities.cost.plan(device.prepare(problem, rng), 1, 1).longest_chain > 1

    def reads(s):
        sampler = qbm.samplers.as_dimod(replace(device, reverse=s, n_gauges=7))
        found = sampler.sample(to_bqm(problem), initial_states=starts, num_reads=61, seed=0)
        return (found.record.sample == np.resize(starts, (61, 23))).all(axis=1)

    starts[3] = starts[0]
    assert reads(0.8).all() and not reads(0.05).any()


def test_a_device_proposes_only_every_so_often_and_stands_beside_a_control(cli):
    sampler = "virtual-qpu:size=4,population=true,every=10,beta=4,budget=1"
    planned = qbm.RBM(4, sampler=sampler, n_updates=100).plan(PATTERNS)
    options = "--sampler", sampler, "--updates", 100, "--hidden", 4, "--seed", 0, "--out", "run"
    result = json.loads(cli("train", "bars-and-stripes", *options, "--json").stdout)
    assert qbm.load("run").history_["qpu_calls"].iloc[-1] == planned["calls"].item() == 10
    control = qbm.RBM(4, sampler="population", n_updates=100, random_state=0)
    rows = qbm.data.bars_and_stripes()
    assert result["without_device"] == control.fit(rows).score(rows)
    assert 0 < result["proposals_accepted"] < 1


def test_a_lattice_of_the_chips_own_kind_needs_no_search(monkeypatch, rng):
    graph = index_graph(lattice := pegasus_graph(4), list(lattice))
    problem = random_problem(graph)
    monkeypatch.setattr("minorminer.subgraph.find_subgraph", None)
    state = Virtual(size=9, dead=0).prepare(problem, rng)
    assert state["method"] == "native" and state["embedding/n_copies"] > 1
    with pytest.raises(qbm.InputError, match=r"do not work.*on_chip"):
        Virtual(size=9, dead=0.08).prepare(problem, rng)


def test_the_stand_in_for_zephyr_is_colder_and_slower_to_program():
    sampler = Virtual(topology="zephyr", size=2, drift=0)
    model = qbm.BoltzmannMachine.on_chip(sampler, 9, 3, n_updates=1, n_reports=1, random_state=0)
    last = model.fit(PATTERNS).history_.iloc[-1]
    assert 8 < last["beta"] < 9.4 and sampler.chip.seconds(12, 0, {}) == 0.0336
