"""MNIST, by Yann LeCun and Corinna Cortes, from NIST's data (CC BY-SA 3.0)."""

import gzip

import numpy as np

from qbm.data.downloads import locate
from qbm.ising import Array
from qbm.support.errors import InputError

MIRROR = "https://ossci-datasets.s3.amazonaws.com/mnist/"
CHECKSUMS = {
    "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
}


def read_mnist() -> list[Array]:
    """Training images (60000, 784) from 0 to 255, their labels, test images and their labels."""
    arrays, files = [], {name: f"md5:{digest}" for name, digest in CHECKSUMS.items()}
    for path in locate("MNIST", "mnist", MIRROR, files):
        raw, images = gzip.decompress(path.read_bytes()), "images" in path.name
        values = np.frombuffer(raw, np.uint8, offset=16 if images else 8)
        arrays.append(values.reshape(-1, 784) if images else values.astype(int))
    return arrays


def coarse_grain(images: Array) -> Array:
    """Adachi and Henderson's 32 grey features (rows, 32), from square images in [0, 1].

    The border of a 28x28 image is trimmed by 2, blocks of 4x4 are averaged, and the corners of
    the 6x6 grid are dropped. An 8x8 image is trimmed by 1, and needs no averaging.

    Parameters
    ----------
    images : (rows, 784) or (rows, 64)
        Grey values.

    References
    ----------
    Adachi and Henderson, Application of quantum annealing to training of deep neural networks,
    2015, arXiv:1510.06356.

    Examples
    --------
    >>> qbm.data.coarse_grain(qbm.data.load("digits-grey").test).shape
    (297, 32)
    """
    side = round(images.shape[1] ** 0.5)
    if side not in (8, 28):
        raise InputError(
            f"Coarse-graining takes 28x28 or 8x8 images, not {images.shape[1]} pixels."
        )
    trim, block = (2, 4) if side == 28 else (1, 1)
    inner = images.reshape(-1, side, side)[:, trim:-trim, trim:-trim]
    grid = inner.reshape(-1, 6, block, 6, block).mean(axis=(2, 4), dtype=float)
    return np.delete(grid.reshape(-1, 36), [0, 5, 30, 35], axis=1)
