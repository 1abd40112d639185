"""From whatever a user passes as `sampler=` to one of our samplers."""

import dataclasses
import importlib
import os
import sys
from dataclasses import replace
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import dimod
import numpy as np

from qbm.samplers.annealing import Annealer
from qbm.samplers.base import Sampler
from qbm.samplers.budget import SharedBudget
from qbm.samplers.dimod_sampler import DimodSampler, innermost
from qbm.samplers.exact import Exact
from qbm.samplers.gibbs import ContrastiveDivergence, Gibbs
from qbm.samplers.hardware.devices import DWave, StructuredSampler, Virtual, structured_part
from qbm.samplers.neal import Neal
from qbm.samplers.population import Population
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
        Population,
        Virtual,
        DWave,
    )
}

# One budget covers a user's own solver object, however often and in whatever it is passed.
_BUDGETS: WeakKeyDictionary[dimod.Sampler, SharedBudget] = WeakKeyDictionary()


def resolve(sampler: SamplerLike, gamma: float = 0.0) -> Sampler:
    """The `Sampler` that an argument stands for.

    Parameters
    ----------
    sampler
        A name (`neal:n_reads=200`), an import path (`openjij:SASampler`) or an object.
    gamma
        `None` is `neal`, or `sqa` where this is above 0.

    Examples
    --------
    >>> qbm.samplers.resolve("neal:n_reads=200").n_reads
    200
    """
    if sampler is None:
        return QuantumAnnealer() if gamma > 0 else Neal()
    if isinstance(sampler, Sampler):
        return sampler
    if isinstance(sampler, str):
        head, settings = split_text(sampler)
        return _imported(head, settings) if ":" in head else named(head, **settings)
    if isinstance(sampler, dimod.Sampler):
        return from_dimod(sampler)
    hint = " Pass an instance, not the class." if isinstance(sampler, type) else ""
    raise InputError(
        f"sampler must be a name, one of qbm.samplers or a dimod sampler, not {sampler!r}.{hint}"
    )


def split_text(text: str) -> tuple[str, dict[str, Any]]:
    """The name, or the import path MODULE:CLASS, and the settings."""
    module, _, rest = (part.strip() for part in text.partition(":"))
    attribute, _, settings = rest.partition(":")
    if attribute.isidentifier() and (module not in SAMPLERS or attribute[0].isupper()):
        return f"{module}:{attribute}", parse_settings(settings)
    return module, parse_settings(rest)


def named(name: str, /, **settings: Any) -> Sampler:
    """Imports nothing, so it is safe for what a file says."""
    if name not in SAMPLERS:
        raise unknown("sampler", name, SAMPLERS)
    _check_names(SAMPLERS[name], settings)
    if isinstance(annealer := settings.get("annealer"), str):
        head, own = split_text(annealer)
        settings["annealer"] = named(head, **own)
    return SAMPLERS[name](**settings)


def setting_names(kind: type[Sampler]) -> list[str]:
    return [setting.name for setting in dataclasses.fields(kind) if setting.compare]


def _check_names(kind: type[Sampler], settings: dict[str, Any]) -> None:
    for key in settings.keys() - set(setting_names(kind)):
        raise unknown(f"setting of {kind.name!r}", key, setting_names(kind))


def configure(sampler: SamplerLike, /, **settings: Any) -> str | Sampler:
    """The same sampler with these settings changed. Text stays text.

    Parameters
    ----------
    sampler
        A name with optional settings, an import path, one of `qbm.samplers`, or any dimod sampler.
    settings
        Their new values.

    Examples
    --------
    >>> qbm.samplers.configure("sa:n_reads=9", n_sweeps=5)
    'sa:n_reads=9,n_sweeps=5'
    """
    if not isinstance(sampler, str):
        _check_names(type(chosen := resolve(sampler)), settings)
        return replace(chosen, **settings)
    head, stated = split_text(sampler)
    pairs = (f"{key}={_as_text(value)}" for key, value in (stated | settings).items())
    resolve(text := f"{head}:{','.join(pairs)}".rstrip(":"))
    return text


def _as_text(value: Any) -> str:
    value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
    return repr(value).lower() if value is None or isinstance(value, bool) else repr(value)


def for_training(sampler: Sampler) -> Sampler:
    """What gives a model's statistics: the sampler as it is, or a population around it."""
    wanted = bool(sampler.abilities.sweep) if sampler.population is None else sampler.population
    return Population.around(sampler) if wanted else sampler


def without_population(sampler: SamplerLike) -> Sampler:
    """An annealer as the papers use it, for fresh anneals alone, unless it states otherwise.

    Parameters
    ----------
    sampler
        A name with optional settings, an import path, one of `qbm.samplers`, or any dimod sampler.

    Examples
    --------
    >>> qbm.samplers.without_population("sa").population
    False
    """
    chosen = resolve(sampler)
    unstated = chosen.population is None and chosen.abilities.sweep
    return replace(chosen, population=False) if unstated else chosen


def for_reads(sampler: Sampler) -> Sampler:
    """For whoever wants a sampler's own reads of separate problems."""
    if sampler.population or sampler.abilities.weighted:
        raise InputError(
            "A population follows one model through its training, and has no use here, where"
            " each problem is sampled afresh. Name the annealer alone."
        )
    return sampler


def check_equilibrium(sampler: Sampler) -> None:
    if not for_reads(sampler).abilities.equilibrium:
        raise InputError(f"{str(sampler)!r} does not reach equilibrium, so it can only train.")


def stated(sampler: SamplerLike, name: str) -> Any:
    """A setting that the user gave this sampler; `None` where it was left at its default."""
    if isinstance(sampler, str):
        return split_text(sampler)[1].get(name)
    value = getattr(sampler, name, None)
    return None if value == getattr(type(sampler), name, None) else value


def from_dimod(sampler: dimod.Sampler, /, **settings: Any) -> Sampler:
    """Settings that the wrapper does not have go to the sampler's `sample`."""
    if type(innermost(sampler)) is dimod.ExactSolver:  # it lists every state once, unweighted
        return named("exact", **settings)
    device = structured_part(sampler)
    kind: Any = DimodSampler if device is None else StructuredSampler
    ours = {key: settings.pop(key) for key in setting_names(kind) if key in settings}
    if device is not None:
        ours["shared_budget"] = _BUDGETS.setdefault(device, SharedBudget())
    return kind(sampler=device or sampler, parameters=settings | ours.pop("parameters", {}), **ours)


def from_command_line(text: str) -> str | Sampler:
    """A checked name as it is, or the object that an import path stands for.

    Parameters
    ----------
    text
        As given to `--sampler`.

    Examples
    --------
    >>> qbm.samplers.from_command_line("sa:n_reads=9")
    'sa:n_reads=9'
    """
    sampler = resolve(text)
    return sampler if ":" in split_text(text)[0] else text


def _imported(path: str, settings: dict[str, Any]) -> Sampler:
    module, attribute = path.split(":")
    if os.getcwd() not in sys.path:  # the `qbm` command, unlike python, leaves it out
        sys.path.append(os.getcwd())
    try:
        kind = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(f"Cannot import the sampler {path}: {error}.") from error
    if isinstance(kind, type) and issubclass(kind, Sampler):
        _check_names(kind, settings)
        return kind(**settings)
    if not (isinstance(kind, type) and issubclass(kind, dimod.Sampler)):
        raise InputError(f"{path} is not a dimod sampler class.")
    try:
        sampler = kind()
    except TypeError as error:
        raise InputError(f"{attribute} needs arguments, so pass it from Python: {error}") from error
    return from_dimod(sampler, **settings)
