"""Random streams keyed by (seed, step, purpose), so that no use can shift another."""

import secrets
import zlib
from functools import lru_cache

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
    """That of `SeedSequence(seed, spawn_key=(crc32(purpose), step))`, in half the time."""
    words = np.array([*_first_words(seed, purpose), *_words(step, 1)], np.uint32)
    return np.random.Generator(np.random.PCG64(words))


@lru_cache(maxsize=64)
def _first_words(seed: int, purpose: str) -> list[int]:
    return [*_words(seed, 4), zlib.crc32(purpose.encode())]


def _words(number: int, fewest: int) -> list[int]:
    n_bits = max(int(number).bit_length(), 32 * fewest)
    return [int(number) >> shift & 0xFFFFFFFF for shift in range(0, n_bits, 32)]
