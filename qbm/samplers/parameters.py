"""A sampler's settings as scikit-learn parameters of its holder, as in `sampler__n_sweeps`."""

from contextlib import suppress
from typing import Any, Self

from sklearn.base import BaseEstimator

from qbm.samplers.base import Sampler
from qbm.samplers.registry import SamplerLike, configure, resolve, setting_names
from qbm.support.errors import InputError, unknown

_PREFIX = "sampler__"


class HoldsSampler(BaseEstimator):
    sampler: SamplerLike

    def _gamma(self) -> float:
        return 0.0

    def _given_sampler(self) -> Sampler:
        return resolve(self.sampler, self._gamma())

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = super().get_params(deep)
        with suppress(InputError):  # settings are checked by fitting, and not before
            if deep:
                sampler = self._given_sampler()
                params |= {_PREFIX + k: getattr(sampler, k) for k in setting_names(type(sampler))}
        return params

    def set_params(self, **params: Any) -> Self:
        own = {key: value for key, value in params.items() if not key.startswith(_PREFIX)}
        for key in own.keys() - (valid := self.get_params(deep=False)).keys():
            raise unknown(f"setting of {type(self).__name__}", key, valid)
        self.__dict__.update(own)
        if nested := {key.removeprefix(_PREFIX): params[key] for key in params if key not in own}:
            given = self._given_sampler().name if self.sampler is None else self.sampler
            self.sampler = configure(given, **nested)
        return self
