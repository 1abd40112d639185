"""From whatever a user passes as `sampler=` to one of our samplers."""

import dataclasses
import importlib
from typing import Any, TypeAlias

import dimod

from qbm.samplers.annealing import Annealer
from qbm.samplers.base import Sampler
from qbm.samplers.dimod_sampler import DimodSampler, innermost
from qbm.samplers.exact import Exact
from qbm.samplers.gibbs import ContrastiveDivergence, Gibbs
from qbm.samplers.hardware.devices import DWave, StructuredSampler, Virtual, structured_part
from qbm.samplers.neal import Neal
from qbm.samplers.quantum_annealing import QuantumAnnealer
from qbm.samplers.tempering import ParallelTempering
from qbm.support.errors import InputError, unknown
from qbm.support.settings import parse_settings

SamplerLike: TypeAlias = str | Sampler | dimod.Sampler | None

SAMPLERS: dict[str, type[Sampler]] = {
    kind.name: kind
    for kind in (
        Neal,
        Annealer,
        QuantumAnnealer,
        Gibbs,
        ContrastiveDivergence,
        ParallelTempering,
        Exact,
        Virtual,
        DWave,
    )
}


def resolve(sampler: SamplerLike, gamma: float = 0.0) -> Sampler:
    """A sampler from a name with optional settings (`neal:n_reads=200`), or from an object.

    `None` is `neal`, or `sqa` where gamma > 0.
    """
    if sampler is None:
        return QuantumAnnealer() if gamma > 0 else Neal()
    if isinstance(sampler, Sampler):
        return sampler
    if isinstance(sampler, str):
        name, _, settings = sampler.partition(":")
        return named(name.strip(), **parse_settings(settings))
    if isinstance(sampler, dimod.Sampler):
        return from_dimod(sampler)
    hint = " Pass an instance, not the class." if isinstance(sampler, type) else ""
    raise InputError(
        f"sampler must be a name, one of qbm.samplers or a dimod sampler, not {sampler!r}.{hint}"
    )


def named(name: str, /, **settings: Any) -> Sampler:
    if name not in SAMPLERS:
        raise unknown("sampler", name, SAMPLERS)
    for key in settings.keys() - set(setting_names(SAMPLERS[name])):
        raise unknown(f"setting of {name!r}", key, setting_names(SAMPLERS[name]))
    return SAMPLERS[name](**settings)


def setting_names(kind: type[Sampler]) -> list[str]:
    return [setting.name for setting in dataclasses.fields(kind)]


def from_dimod(sampler: dimod.Sampler, /, **settings: Any) -> Sampler:
    """Settings that the wrapper does not have go to the sampler's `sample`."""
    if type(innermost(sampler)) is dimod.ExactSolver:  # it lists every state once, unweighted
        return named("exact", **settings)
    device = structured_part(sampler)
    kind: Any = DimodSampler if device is None else StructuredSampler
    ours = {key: settings.pop(key) for key in setting_names(kind) if key in settings}
    return kind(sampler=device or sampler, parameters=settings | ours.pop("parameters", {}), **ours)


def from_command_line(text: str) -> str | Sampler:
    """Also allows an import path, as in `openjij:SASampler:n_reads=100`.

    `resolve` does not, because it is given text from model files, which must run no code.
    """
    module, _, rest = text.partition(":")
    attribute, _, settings = rest.partition(":")
    if not attribute.isidentifier() or (module in SAMPLERS and not attribute[0].isupper()):
        resolve(text)
        return text
    try:
        kind = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(f"Cannot import the sampler {module}:{attribute}: {error}.") from error
    if isinstance(kind, type) and issubclass(kind, Sampler):
        for key in parse_settings(settings).keys() - set(setting_names(kind)):
            raise unknown(f"setting of {attribute}", key, setting_names(kind))
        return kind(**parse_settings(settings))
    if not (isinstance(kind, type) and issubclass(kind, dimod.Sampler)):
        raise InputError(f"{module}:{attribute} is not a dimod sampler class.")
    try:
        sampler = kind()
    except TypeError as error:
        raise InputError(f"{attribute} needs arguments, so pass it from Python: {error}") from error
    return from_dimod(sampler, **parse_settings(settings))
