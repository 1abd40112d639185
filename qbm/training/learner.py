"""What models and agents share: a run that can be resumed, and the file that holds it."""

from pathlib import Path
from typing import Any, Self

import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from qbm.samplers.stored import describe, restore
from qbm.support.archive import write_archive
from qbm.support.docstrings import inherit_entries
from qbm.support.errors import InputError
from qbm.support.files import PathLike, to_json, with_tuples
from qbm.support.randomness import RandomState
from qbm.support.state import State
from qbm.training.run import Run

# A sampler's budget may be raised, and an object must be passed again after loading.
_UNCOMPARED = ("sampler", "random_state", "graph", "visible", "state_units", "action_units")


class Learner(BaseEstimator):
    """A model or an agent.

    Parameters
    ----------
    random_state
        A whole number or a NumPy generator, for a run that repeats. By default a new seed.

    Attributes
    ----------
    seed_
        The seed that the run used.
    """

    random_state: RandomState
    seed_: int

    _run = Run()  # empty, until learning puts one of its own here
    _BEGINS_WITH = "fit"

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        inherit_entries(cls)

    @property
    def finished_(self) -> bool:
        """False for a checkpoint, or after an interruption."""
        return self._run.progress.finished

    @property
    def problems_(self) -> pd.DataFrame:
        """Each problem sent to a paid solver: its label, id, solver, graph, QPU time and fate."""
        columns = ["label", "id", "solver", "graph_id", "seconds", "status"]
        return pd.DataFrame(list(self._run.account.problems.values()), columns=columns)

    def __sklearn_is_fitted__(self) -> bool:
        return self._run.is_in_last_stage

    def _begun_states(self) -> tuple[State, ...]:
        if not self._run.progress.states:
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted: call {self._BEGINS_WITH} first."
            )
        return self._run.progress.states

    def _states(self) -> tuple[State, ...]:
        if len(states := self._begun_states()) < self._run.n_stages:
            raise NotFittedError(
                f"This {type(self).__name__} stopped during pre-training: resume it first."
            )
        return states

    def _plain_params(self) -> dict[str, str]:
        params = self.get_params(deep=False)
        return {name: to_json(value) for name, value in params.items() if name not in _UNCOMPARED}

    def _check_resumable(self, other_way: str) -> None:
        if not self._run.progress.states:
            raise NotFittedError(
                f"There is no run to resume. Call {self._BEGINS_WITH}, or qbm.load a run's folder."
            )
        for name, value in self._plain_params().items():
            if value != self._run.begun_with.get(name):
                raise InputError(
                    f"{name} has changed, but a run resumes as it began. See {other_way}."
                )

    def save(self, path: PathLike) -> None:
        """Write it to a file, with all that further training needs. `qbm.load` reads it.

        Parameters
        ----------
        path
            By custom it ends in `.qbm`. A file that is there is replaced, once the new one is
            complete.
        """
        self._begun_states()
        kind = next(c.__name__ for c in type(self).__mro__ if c.__module__.startswith("qbm."))
        write_archive(path, kind, self._settings(), self._run.to_arrays())

    def _settings(self) -> dict[str, Any]:
        params = self.get_params(deep=False)
        params["random_state"] = None if self.random_state is None else self.seed_
        if "sampler" in params:
            params["sampler"] = describe(params["sampler"])
        return {"params": params, "seed": self.seed_} | self._run.to_settings()

    @classmethod
    def _restored(cls, settings: dict[str, Any], arrays: State, folder: Path | None) -> Self:
        params = with_tuples(settings["params"])
        if "sampler" in params:
            params["sampler"] = restore(params["sampler"])
        learner = cls(**params)
        learner.seed_, learner._run = settings["seed"], Run.restored(settings, arrays, folder)
        learner._run.begun_with = learner._plain_params()
        return learner
