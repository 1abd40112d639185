"""Everything that changes during a run is a flat dictionary of arrays, so a file can hold it."""

from functools import lru_cache
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
State = dict[str, Array]


def nest(prefix: str, state: State) -> State:
    return dict(zip(_longer(prefix, *state), state.values(), strict=True))


def unnest(prefix: str, state: State) -> State:
    return {short: state[key] for key, short in _shorter(prefix, *state)}


# Every update asks for the same few names, and a small one would notice making them anew.
@lru_cache(maxsize=1024)
def _longer(prefix: str, *keys: str) -> list[str]:
    return [f"{prefix}/{key}" for key in keys]


@lru_cache(maxsize=1024)
def _shorter(prefix: str, *keys: str) -> list[tuple[str, str]]:
    return [(key, key[len(prefix) + 1 :]) for key in keys if key.startswith(f"{prefix}/")]
