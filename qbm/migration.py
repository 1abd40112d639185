"""Bringing a stored model or agent of an earlier format up to today's."""

import re
from typing import Any

import numpy as np

from qbm.models.machine import Machine
from qbm.rl.free_energy_agent import restored_layout
from qbm.rl.layouts import chosen
from qbm.samplers import configure
from qbm.samplers.registry import SAMPLERS, split_text
from qbm.support.archive import Archive
from qbm.support.state import nest, unnest

_ANNEALERS = ("neal", "sa", "sqa")
_DEVICES = ("dwave", "virtual-qpu")
_SHOWN = {"beta": "shown/beta", "breaks": "shown/chain_breaks"}
_RENAMED = {
    "scouts": "quenched",
    "coupling_speed": "velocity/couplings",
    "bias_speed": "velocity/fields",
}


def migrated(archive: Archive) -> Archive:
    for step in (_from_format_1, _from_format_2, _from_format_3)[archive.format - 1 :]:
        archive = step(archive)
    return archive


def _from_format_3(archive: Archive) -> Archive:
    """Adam kept the fields and gamma in one array, and some things had other names."""
    settings, arrays = dict(archive.settings), {}
    for key, value in archive.arrays.items():
        place, _, name = key.rpartition("/")
        if key.endswith("optimiser/others"):
            arrays[f"{place}/fields"], arrays[f"{place}/gamma"] = (
                value[:, :-1].copy(),
                value[:, -1:].copy(),
            )
        else:
            arrays[f"{place}/{_RENAMED[name]}" if name in _RENAMED else key] = value
    if "trial" in settings:  # not an agent
        settings = {"labels": settings.pop("nodes", None), "energy_offset": 0.0} | settings
    return Archive(archive.kind, settings, arrays, 4)


def _from_format_2(archive: Archive) -> Archive:
    return (_model_from_format_2 if "stages" in archive.settings else _agent_from_format_2)(archive)


def _model_from_format_2(archive: Archive) -> Archive:
    """All its units were binary, and a network did not keep the RBM that fills missing cells."""
    settings, arrays = dict(archive.settings), dict(archive.arrays)
    settings["params"] = settings["params"] | {"numbers": "codes"}
    settings["params"]["sampler"] = _proposing_at_every_update(settings["params"]["sampler"])
    settings |= {"named": bool(settings["encoding"]), "trial": []}
    n_begun, n_stages = settings["stages"]
    if archive.kind == "DBNClassifier" and n_begun == n_stages:
        first = Machine.from_state(unnest("stage0", arrays)).to_state()
        for place in [f"stage{n_stages - 1}"] + ["best"] * bool(unnest("best", arrays)):
            arrays |= nest(f"{place}/first", first)
    return Archive(archive.kind, settings, arrays, 3)


def _proposing_at_every_update(stored: Any) -> Any:
    if isinstance(stored, str) and (parts := split_text(stored))[0] in _DEVICES:
        return configure(stored, every=1) if parts[1].get("population") else stored
    if isinstance(stored, dict) and stored.get("name") in _DEVICES:
        return stored | {"settings": stored["settings"] | {"every": 1}}
    return stored


def _agent_from_format_2(archive: Archive) -> Archive:
    """It had no run, only Discrete observations, and no biases."""
    settings, old = dict(archive.settings), dict(archive.arrays)
    (n_states, n_actions), (first, first_action) = old.pop("spaces").tolist()
    state = {"n_steps": np.array(settings["step"])}
    if "memory" in old:
        *before, reached, final = np.split(old.pop("memory"), 5, axis=2)
        allowed = old["admissible"][reached[..., 0].astype(int)]
        state["play/memory"] = np.concatenate([*before, final, reached, allowed], axis=2)
        state["play/n_seen"] = np.array(len(reached))
    if archive.kind == "FreeEnergyAgent":
        params = settings["params"]
        layout = chosen(params["model"], params["n_hidden"], *restored_layout(params).values())
        names = "by_state", "hidden", "by_action"
        state["q/weights"] = layout.packed(*(old.pop(name) for name in names))
        if "squares/hidden" in old:
            squares = layout.packed(*(old.pop(f"squares/{name}") for name in names))
            state["optimiser/squares"] = squares.clip(1)
    for key, value in old.items():
        state[f"q/{key}" if key.startswith(("table", "weights", "biases")) else key] = value
    settings |= {
        "spaces": {
            "sizes": [n_states], "starts": [first], "n_actions": n_actions,
            "first_action": first_action,
        },
        "history": [{"step": step, "fidelity": values} for step, values in settings["history"]],
        "account": settings.get("account", {}), "lesson": [0, "auto", 0], "fingerprint": "",
        "stages": [1, 1], "step": 0, "finished": True, "cpu_seconds": 0.0,
    }  # fmt: skip
    return Archive(archive.kind, settings, nest("stage0", state), 3)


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
                arrays[f"{stage[1]}/source"] = np.array(source)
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
