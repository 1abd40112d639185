"""Everything that changes during a run is a flat dictionary of arrays, so a file can hold it."""

from typing import Any

from numpy.typing import NDArray

State = dict[str, NDArray[Any]]

# Paid time. It is never nested, so all phases draw on one account, and it alone is changed in
# place, because an update that fails has still spent it.
ACCOUNT = "account"


def nest(prefix: str, state: State) -> State:
    return {key if key == ACCOUNT else f"{prefix}/{key}": value for key, value in state.items()}


def unnest(prefix: str, state: State) -> State:
    start = f"{prefix}/"
    return {
        key.removeprefix(start): value
        for key, value in state.items()
        if key.startswith(start) or key == ACCOUNT
    }
