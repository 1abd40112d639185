"""A learner's sampler: its settings as `sampler__n_sweeps` and the like, and its budget."""

import copy
from contextlib import suppress
from typing import Any, Self

from sklearn.base import BaseEstimator

from qbm.samplers.account import Account
from qbm.samplers.base import Sampler
from qbm.samplers.budget import Purse
from qbm.samplers.registry import SamplerLike, charged_to, configure, resolve, setting_names
from qbm.support.errors import InputError, unknown

_PREFIX = "sampler__"


class HoldsSampler(BaseEstimator):
    sampler: SamplerLike

    def _gamma(self) -> float:
        return 0.0

    def _given_sampler(self) -> Sampler:
        return resolve(self.sampler, self._gamma())

    def _charged(self, sampler: Sampler, account: Account) -> Sampler:
        """A name is no object, so its budget belongs to this holder and its clones."""
        by_name = isinstance(self.sampler, str) and sampler.abilities.cost
        return charged_to(sampler, account, self._own_purse() if by_name else None)

    def _own_purse(self) -> Purse:
        self._purse: Purse = getattr(self, "_purse", None) or Purse()
        return self._purse

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__ | {"_purse": self._own_purse()}
        return twin

    def __getstate__(self) -> Any:
        if isinstance(self.sampler, str) and ("dwave" in self.sampler or "budget" in self.sampler):
            self._own_purse()
        return super().__getstate__()

    @classmethod
    def _restored(cls, settings: dict[str, Any], *stored: Any) -> Any:
        holder = super()._restored(settings, *stored)
        holder._purse = Purse(holder._run.account.qpu_seconds)
        return holder

    def __sklearn_clone__(self) -> Self:
        """Clones share the sampler: a cloud client cannot be copied, and a budget must not be."""
        bare = copy.copy(self)
        bare.sampler = None
        twin = super(HoldsSampler, bare).__sklearn_clone__()
        twin.sampler, twin._purse = self.sampler, self._own_purse()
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
            if deep:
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
