import copy

import gymnasium
import numpy as np
import pytest
from scipy.special import logsumexp

import qbm
from qbm.core.counting import counted_free_energy
from qbm.ising import Samples
from qbm.rl import FreeEnergyAgent, Maze, NeuralAgent, TabularAgent, two_chimera_cells
from qbm.rl.experience import Transitions
from tests.reference import GRAPHS, all_rows, log_z, random_problem, sigma_x

PAPERS = {
    "reward_range": None,
    "optimiser": "sgd",
    "weight_scale": 1.0,
    "beta": 2.0,
    "random_state": 0,
}
MODELS = [
    {"model": "rbm", "n_hidden": 3, "units": "binary"},
    {"model": "dbm", "n_hidden": (2, 2), "units": "binary"},
    {"model": "dbm", "n_hidden": (2, 1, 2)},
    {"model": "qbm", "n_hidden": (2, 2), "gamma": 0.7},
]


@pytest.mark.parametrize("settings", MODELS)
def test_q_is_minus_f_and_a_step_follows_its_gradient(settings, rng):
    agent = FreeEnergyAgent(**settings, **PAPERS, learning_rate=1.0).learn(Maze("R."), 0)
    graph, sees = agent._layout
    units = all_rows(graph.n_spins) if agent.units == "binary" else 2 * all_rows(graph.n_spins) - 1

    def q(state):
        energies = -units @ (state["by_state"][0, 1] * sees[0] + state["by_action"][0, 3] * sees[1])
        energies -= units[:, graph.edges].prod(axis=2) @ state["hidden"][0]
        transverse = settings.get("gamma", 0) * sum(
            sigma_x(i, graph.n_spins) for i in range(graph.n_spins)
        )
        return logsumexp(-2 * np.linalg.eigvalsh(np.diag(energies) - transverse)) / 2

    before = agent._state
    assert agent.q_values().value[1, 3] == pytest.approx(q(before))
    seen = Transitions(np.array([[1]]), np.array([[3]]), None, None, None)
    after = agent._fitted(before, seen, np.array([[q(before) + 1]]), rng)
    for name in ("by_state", "by_action", "hidden"):
        for index in np.ndindex(before[name].shape):
            moved = copy.deepcopy(before)
            moved[name][index] += 1e-7
            assert (after[name] - before[name])[index] == pytest.approx(
                (q(moved) - q(before)) / 1e-7, abs=1e-6
            )


def test_sampled_q_stays_within_its_errors_at_strong_couplings():
    agent = FreeEnergyAgent("dbm", **PAPERS).learn(Maze.crawford(), 200, "sweep", n_reports=0)
    allowed, exact = Maze.crawford().admissible, agent.q_values().value

    def deviation(**settings):
        found = agent.set_params(sampler="sa:n_reads=4", **settings).q_values()
        return np.sqrt(
            np.mean((found.value[allowed] - exact[allowed]) ** 2)
            / np.mean(found.stderr[allowed] ** 2)
        )

    assert deviation() < 2.5 and deviation(n_nodes=3) > 5


@pytest.mark.parametrize(("walls", "level"), [("masked", 0.98), ("allowed", 0.9)])
@pytest.mark.parametrize(
    "agent", [FreeEnergyAgent("rbm"), FreeEnergyAgent("dbm"), TabularAgent(), NeuralAgent()]
)
def test_defaults_solve_the_maze(agent, walls, level):
    agent, maze = (
        copy.deepcopy(agent).set_params(n_runs=4, random_state=0),
        Maze.crawford(walls=walls),
    )
    assert maze.fidelity(agent.learn(maze, 3000, n_reports=0).policy()).mean() >= level


@pytest.mark.parametrize(
    "settings", [{"sampler": "neal"}, {"model": "qbm"}, two_chimera_cells() | {"sampler": "sa"}]
)
def test_sampled_agents_learn(settings):
    agent = FreeEnergyAgent(**{"model": "dbm", "random_state": 0} | settings).learn(
        Maze("R.."), 200, n_reports=0
    )
    assert [agent.predict(state) for state in range(3)] == [4, 3, 3]


def test_the_reward_scale_does_not_matter():
    mazes = Maze("2 1 0"), Maze("3000 1000 -1000")
    small, large = (
        FreeEnergyAgent(random_state=0).learn(maze, 600).q_values().value for maze in mazes
    )
    assert large == pytest.approx(2000 * small - 1000 / (1 - 0.8))
    assert small == pytest.approx(mazes[0].optimal_values, abs=0.3)


def test_exploration_finds_the_shortest_path_over_the_frozen_lake():
    env = gymnasium.make("FrozenLake-v1", is_slippery=False)
    agent, state = FreeEnergyAgent(random_state=0).learn(env, 8000), env.reset()[0]
    for _ in range(6):
        state, reward, *_ = env.step(agent.predict(state))
    assert reward == 1


def test_counting_is_right_with_many_reads_and_biased_with_few(rng):
    problem = random_problem(GRAPHS["rbm"], scale=0.2)
    spins = qbm.samplers.Exact(n_reads=50_000).draw(problem, rng).spins
    many, few = (
        counted_free_energy(Samples.once_each(problem, spins[:, :n]), 25)[0] for n in (None, 20)
    )
    assert many == pytest.approx(-log_z(problem), abs=0.01) and few > many + 1


@pytest.mark.parametrize(
    "agent",
    [
        FreeEnergyAgent("dbm", n_runs=2, refresh="visited"),
        FreeEnergyAgent(**two_chimera_cells(), gamma=0.5, free_energy="counting"),
        TabularAgent(),
        NeuralAgent(),
    ],
)
def test_a_loaded_agent_learns_on_as_if_unbroken(agent, tmp_path):
    maze = Maze.crawford()
    agent.learn(maze, 10, n_reports=1).save(tmp_path / "agent.qbm")
    loaded = qbm.load(tmp_path / "agent.qbm").learn(maze, 10, n_reports=1)
    assert np.array_equal(
        loaded.q_values().value, agent.learn(maze, 10, n_reports=1).q_values().value
    )
    assert loaded.history_.equals(agent.history_)


def test_bad_input_names_its_cause():
    with pytest.raises(qbm.InputError, match="Discrete"):
        FreeEnergyAgent().learn(gymnasium.make("CartPole-v1"))
    with pytest.raises(qbm.InputError, match="classical"):
        FreeEnergyAgent("qbm", sampler="neal").learn(Maze("R."))
    with pytest.raises(qbm.InputError, match="observation"):
        FreeEnergyAgent().learn(Maze("R."), 1).predict(2)
    with pytest.raises(qbm.DivergenceError):
        FreeEnergyAgent(**PAPERS, learning_rate=5).learn(Maze("R."))
