"""What models and agents share: a run that can be resumed, a sampler's budget, and their file."""

import copy
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from qbm.samplers import Sampler, SamplerLike, configure, resolve
from qbm.samplers.account import Account
from qbm.samplers.budget import SharedBudget
from qbm.samplers.registry import setting_names
from qbm.samplers.stored import describe, restore
from qbm.support.archive import write_archive
from qbm.support.docstrings import inherit_entries
from qbm.support.errors import InputError, unknown
from qbm.support.files import PathLike, to_json, with_tuples
from qbm.support.randomness import RandomState
from qbm.support.state import State
from qbm.training.run import Run

_PREFIX = "sampler__"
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
    sampler: SamplerLike = None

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

    # The sampler: its settings as `sampler__n_sweeps` and the like, and its budget.

    def _gamma(self) -> float:
        return 0.0

    def _given_sampler(self) -> Sampler:
        return resolve(self.sampler, self._gamma())

    def _charged(self, sampler: Sampler, account: Account) -> Sampler:
        """A name is no object, so its budget belongs to this holder and its clones."""
        by_name = isinstance(self.sampler, str) and sampler.abilities.cost
        return sampler.charged_to(account, self._own_budget() if by_name else None)

    def _own_budget(self) -> SharedBudget:
        self._shared_budget: SharedBudget = getattr(self, "_shared_budget", None) or SharedBudget()
        return self._shared_budget

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__ | {"_shared_budget": self._own_budget()}
        return twin

    def __getstate__(self) -> Any:
        if isinstance(self.sampler, str) and ("dwave" in self.sampler or "budget" in self.sampler):
            self._own_budget()
        return super().__getstate__()

    def __sklearn_clone__(self) -> Self:
        """Clones share the sampler: a cloud client cannot be copied, and a budget must not be."""
        bare = copy.copy(self)
        bare.sampler = None
        twin = super(Learner, bare).__sklearn_clone__()
        twin.sampler, twin._shared_budget = self.sampler, self._own_budget()
        return twin

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The settings, by name.

        Parameters
        ----------
        deep
            Whether to add the sampler's, as `sampler__n_sweeps` and the like.
        """
        params = super().get_params(deep)
        with suppress(InputError):  # settings are checked by fitting, and not before
            if deep and "sampler" in params:
                sampler = self._given_sampler()
                params |= {_PREFIX + k: getattr(sampler, k) for k in setting_names(type(sampler))}
        return params

    def set_params(self, **params: Any) -> Self:
        """Change settings, and return this model.

        Parameters
        ----------
        params
            By the names that `get_params` gives.
        """
        own = {key: value for key, value in params.items() if not key.startswith(_PREFIX)}
        for key in own.keys() - (valid := self.get_params(deep=False)).keys():
            raise unknown(f"setting of {type(self).__name__}", key, valid)
        self.__dict__.update(own)
        if nested := {key.removeprefix(_PREFIX): params[key] for key in params if key not in own}:
            given = self._given_sampler().name if self.sampler is None else self.sampler
            self.sampler = configure(given, **nested)
        return self

    # The file.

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
        learner._shared_budget = SharedBudget(learner._run.account.qpu_seconds)
        return learner
