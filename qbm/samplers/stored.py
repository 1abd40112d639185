"""Samplers as plain settings, for model files and manifests."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from qbm.ising import Array, Problem, Samples
from qbm.samplers.base import Sampler, State
from qbm.samplers.registry import SAMPLERS, SamplerLike, named, setting_names, split_text
from qbm.support.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Absent(Sampler):
    """Stands for a user's own sampler object: a file holds no code, so only its name was kept."""

    name = "absent"
    was: str

    def prepare(self, problem: Problem, rng: np.random.Generator) -> State:
        raise self._error()

    def read(
        self, problem: Problem, state: State, rng: np.random.Generator, initial: Array | None = None
    ) -> tuple[Samples, State]:
        raise self._error()

    def _error(self) -> InputError:
        return InputError(
            f"This model was trained with a {self.was}, which a file cannot hold."
            " To train further, pass it again with set_params(sampler=...)."
        )


def describe(sampler: SamplerLike) -> Any:
    if isinstance(sampler, str) and ":" in (path := split_text(sampler)[0]):
        return {"object": path}
    if sampler is None or isinstance(sampler, str):
        return sampler
    if isinstance(sampler, Absent):
        return {"object": sampler.was}
    if isinstance(sampler, Sampler) and SAMPLERS.get(sampler.name) is type(sampler):
        settings = {key: getattr(sampler, key) for key in setting_names(type(sampler))}
        if "annealer" in settings:
            settings["annealer"] = inner = describe(settings["annealer"])
            if inner and "object" in inner:
                return inner
        return {"name": sampler.name, "settings": settings}
    wrapped = getattr(sampler, "sampler", sampler)
    return {"object": f"{type(wrapped).__module__}.{type(wrapped).__qualname__}"}


def restore(description: Any) -> SamplerLike:
    """Never an import path, since a file must run no code."""
    if isinstance(description, str):
        description = describe(description)
    if not isinstance(description, dict):
        return description
    if "object" in description:
        return Absent(was=description["object"])
    settings = description["settings"]
    inner = {"annealer": restore(settings["annealer"])} if "annealer" in settings else {}
    return named(description["name"], **settings | inner)
