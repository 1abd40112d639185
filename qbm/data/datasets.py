"""The data sets that have names. scikit-learn is slow to import, so a wrong name does without."""

import itertools
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from qbm.data import density
from qbm.data.mnist import coarse_grain, read_mnist
from qbm.ising import Array
from qbm.support.randomness import stream


@dataclass(frozen=True)
class Dataset:
    """Rows as arrays or DataFrames.

    Attributes
    ----------
    name
        Of the data set or its file.
    train, test, validation : (rows, columns)
        `test` is `train` where the whole distribution is known. `validation` may be `None`.
    train_labels, test_labels, validation_labels : (rows,)
        Or `None`.
    image_shape
        The height and width, if each row is an image.
    test_in_training
        Where qbm split a file: the share of test rows that also occur among the training rows.

    Examples
    --------
    >>> qbm.data.load("digits").image_shape
    (8, 8)
    """

    name: str
    train: Any
    test: Any
    train_labels: Any = None
    test_labels: Any = None
    image_shape: tuple[int, int] | None = None
    validation: Any = None
    validation_labels: Any = None
    test_in_training: float | None = None


def bars_and_stripes(side: int = 4) -> Array:
    """The 2^(side + 1) - 2 distinct images whose rows, or whose columns, are each of one value.

    Parameters
    ----------
    side
        In pixels.

    Returns
    -------
    (images, side^2)
        Of 0 and 1.

    Examples
    --------
    >>> qbm.data.bars_and_stripes(4).shape
    (30, 16)
    """
    lines = np.array(list(itertools.product([0, 1], repeat=side)), np.uint8)
    return np.unique(np.vstack([np.repeat(lines, side, axis=1), np.tile(lines, side)]), axis=0)


def _bars_and_stripes(name: str) -> Dataset:
    patterns = bars_and_stripes()
    return Dataset(name, patterns, patterns, image_shape=(4, 4))


def _digits(name: str) -> Dataset:
    from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)
    images = pixels / 16 if name == "digits-grey" else (pixels > 7).astype(np.uint8)
    return Dataset(name, images[:1500], images[1500:], labels[:1500], labels[1500:], (8, 8))


def _iris(name: str) -> Dataset:
    from sklearn.datasets import load_iris
    from sklearn.model_selection import train_test_split

    iris = load_iris()
    labels = iris.target_names[iris.target]
    split = train_test_split(iris.data, labels, test_size=50, stratify=labels, random_state=0)
    return Dataset(name, *split)


def _modes(name: str) -> Dataset:
    """Four random 48-bit centres, of weights 0.4, 0.3, 0.2 and 0.1, with 5% of bits flipped."""
    rng = stream(0, name)
    centres, labels = rng.integers(2, size=(4, 48)), rng.choice(4, 3000, p=[0.4, 0.3, 0.2, 0.1])
    rows = (centres[labels] ^ (rng.random((3000, 48)) < 0.05)).astype(np.uint8)
    return Dataset(name, rows[:2000], rows[2000:], labels[:2000], labels[2000:], (6, 8))


def _mnist(name: str) -> Dataset:
    train, train_labels, test, test_labels = read_mnist()

    def convert(images: Array, part: str) -> Array:
        if name == "mnist-grey":
            return images / np.float32(255)
        if name == "mnist-stochastic":
            return (stream(0, part).integers(255, size=images.shape, dtype=np.uint8) < images).view(
                np.uint8
            )
        return (images > 127).view(np.uint8)

    images = convert(train, "train"), convert(test, "test")
    return Dataset(name, *images, train_labels, test_labels, (28, 28))


@cache
def _coarse_features(source: str) -> Dataset:
    images = DATASETS[source](source)
    return replace(
        images, train=coarse_grain(images.train), test=coarse_grain(images.test), image_shape=None
    )


def _coarse(name: str) -> Dataset:
    """Kept in memory, because a study asks for it hundreds of times."""
    return replace(deepcopy(_coarse_features(name.replace("coarse", "grey"))), name=name)


def _benchmark(name: str) -> Dataset:
    train, validation, test = density.read_benchmark(name)
    return Dataset(name, train, test, validation=validation)


DATASETS: dict[str, Callable[[str], Dataset]] = {
    "digits": _digits,
    "digits-grey": _digits,
    "digits-coarse": _coarse,
    "bars-and-stripes": _bars_and_stripes,
    "iris": _iris,
    "modes": _modes,
    "mnist": _mnist,
    "mnist-stochastic": _mnist,
    "mnist-grey": _mnist,
    "mnist-coarse": _coarse,
} | dict.fromkeys(density.CHECKSUMS, _benchmark)
