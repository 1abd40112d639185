"""Bringing a stored model or agent of an earlier format up to today's."""

import re
from typing import Any

from numpy import array

from qbm.samplers import configure
from qbm.samplers.registry import SAMPLERS, split_text
from qbm.support.archive import Archive

_ANNEALERS = ("neal", "sa", "sqa")
_SHOWN = {"beta": "shown/beta", "breaks": "shown/chain_breaks"}


def migrated(archive: Archive) -> Archive:
    return _from_format_1(archive) if archive.format == 1 else archive


def _from_format_1(archive: Archive) -> Archive:
    """Its annealers had no population, and its states held the account of QPU time."""
    settings, arrays, spent = dict(archive.settings), {}, [[0.0, 0.0]]
    for key, value in archive.arrays.items():
        place, _, name = key.rpartition("/")
        if name == "account":
            spent.append(value.tolist())
            continue
        if name in _SHOWN and "sampler" in place:
            arrays[f"{place}/{_SHOWN[name]}"] = value
        if name != "breaks":
            arrays[key] = value
    seconds, n_calls = max(spent)
    settings["account"] = {"qpu_seconds": seconds, "qpu_calls": int(n_calls)}
    if "stages" in settings:  # not an agent
        params = settings["params"] = dict(settings["params"])
        params["sampler"], sampler_name, source = _without_population(params)
        if params.get("graph") and params["visible"] is None:  # their order was the graph's own
            params["visible"] = params["graph"]["nodes"]
        if "classes" in settings:
            settings |= {"binary": [], "fitted_recipe": params["recipe"]}
        settings["sampling"] = sampler_name, False
        for key in archive.arrays:
            trained = settings["step"] or not settings["finished"]
            if trained and (stage := re.fullmatch(r"(stage\d+|best)/fields", key)):
                arrays[f"{stage[1]}/source"] = array(source)
    return Archive(archive.kind, settings, arrays, 2)


def _without_population(params: dict[str, Any]) -> tuple[Any, str | None, str]:
    """The stored sampler, its name if it is one of ours, and what it did in words."""
    stored = params["sampler"]
    if params.get("objective") in ("exact", "discriminative"):
        return stored, None, "exact sums, with no sampler"
    if stored is None:
        stored = "sqa" if params.get("gamma") else "neal"
    if isinstance(stored, dict) and "object" in stored:
        return stored, None, stored["object"]
    name = split_text(stored)[0] if isinstance(stored, str) else stored["name"]
    if name not in _ANNEALERS:
        return stored, name, str(SAMPLERS[name]())
    if isinstance(stored, str):
        return configure(stored, population=False), name, f"fresh anneals by {name}"
    settings = stored["settings"] | {"population": False}
    return stored | {"settings": settings}, name, f"fresh anneals by {name}"
