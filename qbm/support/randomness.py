"""Random streams keyed by (seed, step, purpose), so that no use can shift another."""

import secrets
import zlib

import numpy as np

from qbm.support.errors import check_count

RandomState = int | np.random.Generator | np.random.RandomState | None


def as_seed(random_state: RandomState) -> int:
    """A non-negative integer of any size; `None` takes fresh entropy."""
    if random_state is None:
        return secrets.randbits(63)
    if isinstance(random_state, np.random.Generator | np.random.RandomState):
        return int.from_bytes(random_state.bytes(7), "little")
    check_count("The seed", random_state, low=0)
    return int(random_state)


def stream(seed: int, purpose: str, step: int = 0) -> np.random.Generator:
    key = (zlib.crc32(purpose.encode()), step)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
