"""What every agent shares: its settings, `learn`, and the questions that it answers."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import gymnasium
import numpy as np
import pandas as pd

from qbm.ising import Array, Estimates
from qbm.rl.experience import SOURCES, Explorer
from qbm.rl.features import Features
from qbm.rl.maze import Maze
from qbm.rl.q_function import QFunction
from qbm.rl.q_learning import QLearning
from qbm.rl.spaces import Spaces
from qbm.samplers.account import Account
from qbm.support.compute import serial_blas, working
from qbm.support.errors import InputError, check_choice, check_count, check_number, check_positive
from qbm.support.files import PathLike, with_tuples
from qbm.support.randomness import RandomState, as_seed, stream
from qbm.support.state import State
from qbm.training.learner import Learner
from qbm.training.loop import Progress, Record
from qbm.training.planning import plan_stages, updates_within
from qbm.training.run import Run

DEFAULT_STEPS = 3000
_LOOP = ("stage", "update", "n_updates", "cpu_seconds")
Env = gymnasium.Env[Any, Any]
Callback = Callable[[Any, int], bool | None]


class LearnArguments(NamedTuple):
    n_steps: int
    samples: str
    n_reports: int


@dataclass(eq=False, repr=False, kw_only=True)
class Agent(Learner):
    """The settings that all agents take.

    Parameters
    ----------
    n_runs
        Independent agents that learn side by side. Above 1, answers gain a leading axis of runs.
    discount
        By default the maze's own; 0.99 for real observations, whose steps are small; else 0.9.
    learning_rate
        By default that of the agent's kind and optimiser.
    reward_range
        Rewards are centred on their mean in the first steps, and scaled to span this
        range; `q_values` undoes that. `None` leaves them as they are, as the papers do.
    n_replayed
        Remembered transitions that join each explored one. By default 7, and 31 for a classical
        machine whose free energies are exact.
    target_rate
        Targets come from a copy of the model that moves this share of the way to it at each step.
        By default 0.01 for real observations, and otherwise 1, which is the model itself.
    refresh : "everywhere", "visited" or "successor"
        Whether `history_` scores the greedy policy, or one that changes only at the state just
        visited, or only at the state reached, as in the patent of Crawford et al.

    Attributes
    ----------
    history_
        A DataFrame with a row for each run at each report.
    discount_
        The discount in use.

    Examples
    --------
    >>> isinstance(qbm.rl.TabularAgent(), qbm.rl.Agent)
    True
    """

    n_runs: int = 1
    discount: float | None = None
    learning_rate: float | None = None
    reward_range: float | None = 10.0
    n_replayed: int | None = None
    target_rate: float | None = None
    refresh: str = "everywhere"
    random_state: RandomState = None

    _BEGINS_WITH = "learn"

    # What a kind of agent adds.

    def _q_function(self, learning: bool) -> QFunction:
        raise NotImplementedError

    def _n_replayed(self) -> int:
        return 7 if self.n_replayed is None else self.n_replayed

    def _budget(self) -> float | None:
        return None

    def _spending(self) -> dict[str, float]:
        return {}

    def _shared(self) -> tuple[Features, int, float, float | None]:
        """The first arguments of any Q-function."""
        return self._features, self.n_runs, self.discount_, self.reward_range

    # Learning.

    def learn(
        self, env: Env, n_steps: int | None = None, samples: str = "auto", n_reports: int = 10,
        callbacks: Iterable[Callback] = (), *, folder: PathLike | None = None,
    ) -> Self:  # fmt: skip
        """Take `n_steps` more samples in each run. After an error, the last finished step is kept.

        Parameters
        ----------
        env
            A Gymnasium environment with Discrete actions, such as a `Maze`.
        n_steps
            By default 3,000, or as many as fit what is left of a QPU budget.
        samples : "auto", "sweep", "sweep-states", "uniform" or "explore"
            "auto" is uniform in a `Maze`, and explores elsewhere, with an epsilon that falls from
            1 to 0.1 over the first half of the steps.
        n_reports
            How often `history_` gets a row.
        callbacks
            Each is called as `callback(agent, step)` at every report, and returns true to stop.
        folder
            A new folder for checkpoints and the finished agent. `qbm.load(folder).resume(env)`
            carries on a run that was cut short.
        """
        begun = copy.copy(self)  # bad input must leave this one as it is
        stage = begun._begin(env, n_steps, samples, n_reports)
        with begun._run.in_new_folder(folder):
            with serial_blas():
                first = stage.start()
            begun._run.progress = begun._run.progress.with_state(first)
            self.__dict__ = begun.__dict__
            return self._train(stage, callbacks)

    def resume(self, env: Env, callbacks: Iterable[Callback] = ()) -> Self:
        """Finish an interrupted `learn` in a like environment, with an unbroken one's result.

        Parameters
        ----------
        env, callbacks
            As in `learn`.
        """
        self._check_resumable("learn")
        self._check_environment(env)
        if self.finished_:
            return self
        if _fingerprint(env) != self._run.fingerprint:
            raise InputError(
                f"This run began in {self._run.fingerprint}, and resumes only there. See learn."
            )
        with self._run.in_its_folder():
            stage = self._stage(env, self._state)
            self._run.progress = self._run.progress.with_state(stage.rejoin(self._state))
            return self._train(stage, callbacks)

    def plan(self, env: Env, n_steps: int | None = None, samples: str = "auto") -> pd.DataFrame:
        """What `learn` would ask of a QPU at most. Nothing is sent or learned.

        Parameters
        ----------
        env, n_steps, samples
            As in `learn`.
        """
        return _plans(copy.copy(self)._begin(env, n_steps, samples, 0))

    def _begin(self, env: Env, n_steps: int | None, samples: str, n_reports: int) -> QLearning:
        maze = env if isinstance(env, Maze) else None
        check_count("n_steps", 0 if n_steps is None else n_steps, low=0, high=10**9)
        check_count("n_reports", n_reports, low=0)
        check_choice("samples", samples, SOURCES)
        if samples == "auto":
            samples = "uniform" if maze else "explore"
        elif samples != "explore" and maze is None:
            raise InputError(f"samples={samples!r} needs a Maze. Other environments are explored.")
        before = self._run
        is_new = not before.progress.states
        if is_new:
            self.seed_ = as_seed(self.random_state)
            self._features = Features(Spaces.of(env))
        self._check_settings()
        usual = maze.discount if maze else 0.99 if self._spaces.is_real.any() else 0.9
        self.discount_ = usual if self.discount is None else self.discount
        planned = DEFAULT_STEPS if n_steps is None else n_steps
        self._arguments = LearnArguments(planned, samples, n_reports)
        state = self._first_state() if is_new else self._state
        progress = Progress(
            (state,), 0, False, before.progress.cpu_seconds, before.progress.history
        )
        account = Account(**before.account.to_settings())
        self._run = Run(1, progress, account, self._plain_params(), _fingerprint(env))
        self._check_environment(env)
        if maze or "admissible" in state:
            admissible = maze.admissible if maze else state["admissible"]
            state = state | {"admissible": admissible.copy()}
        budget = self._budget() if n_steps is None else None
        if budget:
            plans = _plans(self._stage(env, state))
            n_steps, _ = updates_within(budget - account.qpu_seconds, plans, DEFAULT_STEPS)
            self._arguments = self._arguments._replace(n_steps=n_steps)
        return self._stage(env, state)

    def _check_settings(self) -> None:
        check_choice("refresh", self.refresh, ("everywhere", "visited", "successor"))
        n_pairs = self._features.n_units * self._spaces.n_actions
        check_count("n_runs", self.n_runs, high=10**8 // n_pairs)
        check_count("n_replayed", self._n_replayed(), low=0, high=1000)
        if self.discount is not None:
            check_number("discount", self.discount, high=0.9999)
        for name, high in (("learning_rate", np.inf), ("reward_range", np.inf), ("target_rate", 1)):
            if getattr(self, name) is not None:
                check_positive(name, getattr(self, name), high)

    def _check_environment(self, env: Env) -> None:
        if Spaces.of(env) != self._spaces or self.n_runs != self._state["rewards"].shape[1]:
            raise InputError(
                "This agent began with other spaces, or another n_runs. Make a new one."
            )

    def _first_state(self) -> State:
        state = self._q_function(learning=True).first_state(stream(self.seed_, "weights"))
        if self._spaces.n_states:
            state["admissible"] = np.ones((self._spaces.n_states, self._spaces.n_actions), bool)
        rewards = np.repeat([[0.0], [np.inf], [-np.inf]], self.n_runs, axis=1)
        return state | {"rewards": rewards, "n_steps": np.array(0)}

    def _stage(self, env: Env, state: State) -> QLearning:
        n_steps, samples, _ = self._arguments
        explorer = None
        if samples == "explore":
            explorer = Explorer(env, self._spaces, self.n_runs, n_steps, state.get("admissible"))
        target_rate = self.target_rate or (0.01 if self._spaces.is_real.any() else 1.0)
        return QLearning(
            state, self._q_function(learning=True), self._q_function(learning=False), explorer,
            env if isinstance(env, Maze) else None, samples, n_steps, self._n_replayed(),
            target_rate, self.refresh, self.seed_,
        )  # fmt: skip

    def _train(self, stage: QLearning, callbacks: Iterable[Callback]) -> Self:
        run, callbacks = self._run, list(callbacks)

        def report(record: Record) -> bool:
            record |= self._spending()
            run.progress = replace(run.progress, history=(*run.progress.history, record))
            stops = [callback(self, record["step"]) for callback in callbacks]
            return any(stops)

        run.train(lambda k, earlier: stage, report, self.save, self._arguments.n_reports)
        return self

    # Questions.

    @property
    def _state(self) -> State:
        return self._states()[-1]

    @property
    def _spaces(self) -> Spaces:
        return self._features.spaces

    @property
    def n_steps_(self) -> int:
        """The samples that each run has taken, over all calls of `learn`."""
        return int(self._state["n_steps"])

    def _answer(self, observations: Sequence[Any] | None, check: bool) -> Estimates:
        state, spaces = self._state, self._spaces
        if observations is None:
            rows = spaces.listed()
        elif isinstance(observations, Iterable) and len(observations):
            rows = np.array([spaces.row(observation) for observation in observations])
        else:
            raise InputError(f"Pass a list of observations, not {observations!r}.")
        allowed = np.ones((len(rows), spaces.n_actions), bool)
        if spaces.n_states:
            allowed = state["admissible"][spaces.index(rows)]
        rng = stream(self.seed_, "values", self.n_steps_)
        with working("Valuing states"):
            found = self._q_function(learning=False).answer(state, rows, allowed, rng, check)
        run = slice(None) if self.n_runs > 1 else 0
        return replace(found, value=found.value[run], stderr=found.stderr[run])

    def q_values(self, observations: Sequence[Any] | None = None) -> Estimates:
        """Q (observations, actions) in the environment's own rewards; -inf if masked.

        Parameters
        ----------
        observations
            A list. By default every state; those of a Tuple or MultiDiscrete space are in the order
            of `itertools.product`.
        """
        return self._answer(observations, check=True)

    def policy(self, observations: Sequence[Any] | None = None) -> Array:
        """The greedy action for each observation.

        Parameters
        ----------
        observations
            As in `q_values`.
        """
        return self._answer(observations, False).value.argmax(axis=-1) + self._spaces.first_action

    def predict(self, observation: Any, action_mask: Any = None) -> Any:
        """The greedy action.

        Parameters
        ----------
        observation
            One, as the environment gives it.
        action_mask : (actions,)
            If given, true for the actions that are allowed.
        """
        values = self._answer([observation], check=False).value[..., 0, :]
        if action_mask is not None:
            if np.shape(action_mask) != values.shape[-1:] or not np.any(action_mask):
                raise InputError("action_mask must have one entry per action, and allow one.")
            values = np.where(action_mask, values.clip(np.finfo(float).min), -np.inf)
        actions = values.argmax(axis=-1) + self._spaces.first_action
        return actions if self.n_runs > 1 else int(actions)

    @property
    def history_(self) -> pd.DataFrame:
        """A row for each run at each report.

        A maze gives `fidelity`. Exploring gives the `episodes` so far, and the mean `return` of
        those since the last report, random actions included.
        """
        self._begun_states()
        records = self._run.progress.history
        if not records:
            return pd.DataFrame(columns=["step", "run", "fidelity"])
        reports = pd.DataFrame(list(records)).drop(columns=list(_LOOP), errors="ignore")
        table = reports.loc[reports.index.repeat(self.n_runs)].reset_index(drop=True)
        for name in reports.columns.intersection(["fidelity", "episodes", "total_return"]):
            table[name] = np.ravel([np.broadcast_to(each, self.n_runs) for each in reports[name]])
        table.insert(1, "run", np.tile(np.arange(self.n_runs), len(reports)))
        if "episodes" in table:
            totals = table[["total_return", "episodes"]].dropna()
            new = totals - totals.groupby(table["run"]).shift(fill_value=0)
            table["return"] = new["total_return"] / new["episodes"]
        return table.drop(columns="total_return", errors="ignore")

    # The file.

    def _settings(self) -> dict[str, Any]:
        own = {"spaces": asdict(self._spaces), "discount": self.discount_}
        return super()._settings() | own | {"lesson": self._arguments}

    @classmethod
    def _restored(cls, settings: dict[str, Any], arrays: State, folder: Path | None) -> Self:
        agent = super()._restored(settings, arrays, folder)
        agent._features = Features(Spaces(**with_tuples(settings["spaces"])))
        agent.discount_ = settings["discount"]
        agent._arguments = LearnArguments(*settings["lesson"])
        return agent


def _plans(stage: QLearning) -> pd.DataFrame:
    return plan_stages(lambda k, earlier: stage, 1)


def _fingerprint(env: Env) -> str:
    if isinstance(env, Maze):
        n_moves = env.admissible.sum()
        return f"the maze {env.text.split()} with wind {env.wind:g} and {n_moves} moves"
    return env.spec.id if env.spec else type(env.unwrapped).__name__
