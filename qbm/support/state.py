"""Everything that changes during a run is a flat dictionary of arrays, so a file can hold it."""

from typing import Any

from numpy.typing import NDArray

State = dict[str, NDArray[Any]]


def nest(prefix: str, state: State) -> State:
    return {f"{prefix}/{key}": value for key, value in state.items()}


def unnest(prefix: str, state: State) -> State:
    start = f"{prefix}/"
    return {key[len(start) :]: value for key, value in state.items() if key.startswith(start)}
