import copy

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from scipy.special import logsumexp
from sklearn.exceptions import ConvergenceWarning

import qbm
from experiments.agents import RandomProblem
from qbm.core.counting import counted_free_energy
from qbm.ising import Samples
from qbm.rl import FreeEnergyAgent, Maze, NeuralAgent, TabularAgent, two_chimera_cells
from qbm.rl.experience import Transitions
from tests.reference import GRAPHS, all_rows, log_z, random_problem, sigma_x
from tests.rl.problems import Buttons, Guess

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
    agent = FreeEnergyAgent(**settings, **PAPERS, learning_rate=1.0, biases=True).learn(
        Maze("R."), 0
    )
    graph, n = agent._layout.whole(2, 5), agent._layout.graph.n_spins
    hidden = all_rows(n) if agent.units == "binary" else 2.0 * all_rows(n) - 1
    units = np.hstack([np.tile([0, 1], (2**n, 1)), hidden, np.tile(np.eye(5)[3], (2**n, 1))])
    statistics = np.hstack([units, units[:, graph.edges].prod(axis=2)])
    transverse = settings.get("gamma", 0) * sum(sigma_x(i, n) for i in range(n))

    def q(weights):
        return logsumexp(-2 * np.linalg.eigvalsh(np.diag(-statistics @ weights) - transverse)) / 2

    (before,) = agent._state["q/weights"]
    before[: graph.n_spins] = rng.normal(size=graph.n_spins)
    assert agent.q_values().value[1, 3] == pytest.approx(q(before))
    seen = Transitions(np.array([[[1]]]), np.array([[3]]), None, None, None, None)
    after = agent._q_function(True).fitted(agent._state, seen, np.array([[q(before) + 1]]), 1, rng)
    slopes = [(q(before + step) - q(before)) / 1e-7 for step in 1e-7 * np.eye(len(before))]
    assert after["q/weights"][0] - before == pytest.approx(slopes, abs=1e-6)


def test_sampled_q_stays_within_its_errors_at_strong_couplings():
    agent = FreeEnergyAgent("dbm", **PAPERS).learn(Maze.crawford(), 200, "sweep", n_reports=0)
    allowed, exact = Maze.crawford().admissible, agent.q_values().value

    def deviation(check, **settings):
        found = agent.set_params(sampler="sa:n_reads=4", **settings)._answer(None, check)
        return np.sqrt(
            np.mean((found.value[allowed] - exact[allowed]) ** 2)
            / np.mean(found.stderr[allowed] ** 2)
        )

    assert deviation(check=False) < 2.5 and deviation(check=False, n_nodes=3) > 5
    with pytest.warns(ConvergenceWarning, match="integration by sa"):
        assert deviation(check=True) < 2.5 and not agent.q_values().converged


def test_counted_q_says_that_it_is_no_estimate():
    agent = FreeEnergyAgent("dbm", free_energy="counting", random_state=0).learn(Maze("R."), 2)
    found = agent.q_values()
    assert isinstance(found, qbm.Estimate) and "no estimate of F" in found.method
    assert not found.converged and np.isnan(found.stderr).all()


@pytest.mark.parametrize("rewards", [(0, 1), (-101, -100), (100, 101), (-1e-6, 0), (1e6, 3e6)])
@pytest.mark.parametrize("model", ["rbm", "dbm"])
def test_the_better_button_is_pressed_on_every_seed(model, rewards):
    agent = FreeEnergyAgent(model, n_runs=5, random_state=0).learn(Buttons(rewards), 400)
    values, _ = agent.q_values()
    assert agent.predict(0).tolist() == [1] * 5
    assert values[:, 0] == pytest.approx(np.tile(rewards, (5, 1)), abs=0.01 * np.ptp(rewards))


@pytest.mark.parametrize("settings", [{}, {"model": "dbm", "n_hidden": (4, 4), "sampler": "sa"}])
def test_the_hole_is_avoided_on_every_seed(settings):
    lake = gymnasium.make("FrozenLake-v1", desc=["HSG"], is_slippery=False)
    agent = FreeEnergyAgent(**settings, n_runs=3, random_state=0).learn(lake, 300)
    assert agent.predict(1).tolist() == [2] * 3


@pytest.mark.parametrize("offset", [-100, 0, 100])
@pytest.mark.parametrize(("model", "seed"), [("rbm", 7), ("dbm", 4)])
def test_random_episodic_problems_are_solved(model, seed, offset):
    env = RandomProblem(seed, offset)
    agent, best = FreeEnergyAgent(model, random_state=0).learn(env), env.optimal_values()
    assert agent.policy().tolist() == best.argmax(axis=1).tolist()
    assert agent.q_values().value == pytest.approx(best, abs=0.01 * np.ptp(best))


def test_without_biases_a_final_state_is_out_of_reach():
    agent = FreeEnergyAgent(biases=False, reward_range=None, random_state=0)
    assert agent.learn(Buttons((0, 1)), 400).q_values().value.min() > 10


@pytest.mark.parametrize("kind", [FreeEnergyAgent, NeuralAgent])
@pytest.mark.parametrize(
    ("space", "right"),
    [
        (spaces.Box(1e6, 1e6 + 1, (2,), float), lambda x: abs(x[0] - 1e6 - 0.5) < 0.25),
        (spaces.MultiDiscrete([2, 3], start=[0, -1]), lambda x: x[0] ^ (x[1] == 0)),
        (spaces.MultiBinary(40), lambda x: x[7]),
        (
            spaces.Tuple([spaces.Discrete(2), spaces.Box(-1e-4, 1e-4)]),
            lambda x: x[0] ^ (x[1][0] > 0),
        ),
    ],
)
def test_other_observations(kind, space, right):
    agent = kind(random_state=0).learn(Guess(space, right), 4000 if kind is NeuralAgent else 1500)
    space.seed(0)
    seen = [space.sample() for _ in range(200)]
    assert np.mean(agent.policy(seen) == [5 + right(x) for x in seen]) > 0.9
    assert agent.predict(seen[0]) == agent.policy(seen)[0]
    assert agent.history_["return"].iloc[-1] > 0.8 > agent.history_["return"].iloc[0]


def test_listed_states_are_in_the_order_of_product():
    env = Guess(spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]), lambda x: x == (0, 2))
    assert TabularAgent(random_state=0).learn(env, 300).policy().tolist() == [5, 5, 6, 5, 5, 5]


def test_masks_are_honoured():
    agent = FreeEnergyAgent(random_state=0).learn(maze := Maze.crawford(), 300, "explore")
    states, actions = agent._state["play/memory"][:, 0, :2].astype(int).T
    assert maze.admissible[states, actions].all()
    assert agent.predict(0, action_mask=[1, 0, 0, 0, 0]) == 0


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
    agent, state = FreeEnergyAgent(random_state=0).learn(env, 3000), env.reset()[0]
    for _ in range(6):
        state, reward, *_ = env.step(agent.predict(state))
    assert reward == 1


def test_counting_is_right_with_many_reads_and_biased_with_few(rng):
    problem = random_problem(GRAPHS["rbm"], scale=0.2)
    spins = qbm.samplers.Exact(n_reads=50_000).draw(problem, rng).spins
    many, few = (
        counted_free_energy(Samples.once_each(problem, spins[:, :n]), 25) for n in (None, 20)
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
        FreeEnergyAgent().learn(gymnasium.make("Pendulum-v1"))
    with pytest.raises(qbm.InputError, match="listed"):
        TabularAgent().learn(gymnasium.make("CartPole-v1"))
    with pytest.raises(qbm.InputError, match="list of observations"):
        FreeEnergyAgent().learn(gymnasium.make("CartPole-v1"), 1).policy()
    with pytest.raises(qbm.InputError, match="classical"):
        FreeEnergyAgent("qbm", sampler="neal").learn(Maze("R."))
    with pytest.raises(qbm.InputError, match="observation"):
        FreeEnergyAgent().learn(Maze("R."), 1).predict(2)
    with pytest.raises(qbm.DivergenceError):
        FreeEnergyAgent(**PAPERS, learning_rate=5).learn(Maze("R."))


@pytest.mark.parametrize(("refresh", "renewed"), [("visited", 0), ("successor", 1)])
def test_a_stored_policy_is_renewed_at_one_state(refresh, renewed):
    """A sweep begins by going right from the first cell."""
    maze, agent = Maze("..R"), TabularAgent(refresh=refresh, random_state=0)
    agent.learn(maze, 0, "sweep")._state["policy"][:] = -1
    assert np.flatnonzero(agent.learn(maze, 1, "sweep", 0)._state["policy"] >= 0) == [renewed]
