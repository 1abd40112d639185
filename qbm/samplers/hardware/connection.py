"""Reaching a D-Wave solver through Ocean's own configuration, and keeping its token secret."""

import json
import logging
import os
import warnings
from typing import Any

import dimod

from qbm.samplers.hardware.chip import ocean
from qbm.support.errors import InputError, SamplerError

Solver = str | dict[str, Any] | None
# Each sampler with its configuration. A forked child inherits a client, but not its threads.
_OPEN: dict[tuple[int, str], tuple[dimod.Sampler, dict[str, Any]]] = {}
_TOKENS: set[str] = set()


def without_tokens(text: object) -> str:
    text = f"{type(text).__name__}: {text}" if isinstance(text, BaseException) else str(text)
    for token in _TOKENS:
        text = text.replace(token, "[token]")
    return text


def _redact(record: logging.LogRecord) -> bool:
    record.msg, record.args = without_tokens(record.getMessage()), None
    return True


def keep_secret(token: str | None) -> None:
    """Ocean logs its whole configuration at the level DEBUG."""
    _TOKENS.update((token or "").split())
    for name in [name for name in logging.root.manager.loggerDict if name.startswith("dwave.")]:
        logging.getLogger(name).addFilter(_redact)


def connect(solver: Solver, profile: str | None, preferred: str | None, fresh: bool) -> Any:
    """The same object until a `fresh` call finds another configuration or working graph.

    If `solver` names none, the `preferred` one is taken while it is online.
    """
    preferred = None if isinstance(solver, str) else preferred
    key, usual = ((os.getpid(), json.dumps([solver, profile, name])) for name in (preferred, None))
    if key in _OPEN and not fresh:
        return _OPEN[key][0]
    sampler, before = _OPEN.get(key) or _OPEN.get(usual) or (None, None)
    system, config = ocean("dwave.system"), _configuration(profile)
    try:
        chosen = {"solver": solver} if solver else {}
        if sampler is None or config != before:
            sampler = system.DWaveSampler(profile=profile, **chosen)
        # The client may keep descriptions on disk, and a problem for an earlier graph is refused.
        online = sampler.client.get_solvers(refresh=True, qpu=True)
        names = [found.name for found in online]
        if preferred and preferred not in names:
            warnings.warn(f"This run's solver, {preferred}, is not online.", stacklevel=2)
        name = preferred if preferred in names else sampler.solver.name
        if name != sampler.solver.name or sampler.solver.identity not in [
            s.identity for s in online
        ]:
            if name in names:
                sampler.client.get_solvers(refresh=True, name=name)
            sampler = system.DWaveSampler(
                profile=profile, **{"solver": name} if name in names else chosen
            )
    except Exception as error:
        raise SamplerError(f"Cannot reach a D-Wave solver ({without_tokens(error)}).") from None
    _OPEN[key] = _OPEN[key[0], json.dumps([solver, profile, sampler.solver.name])] = sampler, config
    return sampler


def _configuration(profile: str | None) -> dict[str, Any]:
    load = ocean("dwave.cloud.config").load_config
    try:
        config = load(profile=profile)
    except Exception as error:  # a parser's message would quote the file, token and all
        raise InputError(
            f"Ocean's configuration cannot be read ({type(error).__name__}). Check the file and"
            " profile with `dwave config inspect`."
        ) from None
    if not config.get("token"):
        raise InputError(
            "No D-Wave token is configured. Run `dwave config create`, or set DWAVE_API_TOKEN."
            " To rehearse without hardware, use the sampler 'virtual-qpu'."
        )
    keep_secret(config["token"])
    return config
