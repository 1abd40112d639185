"""Data sets by name, and users' own tables."""

from qbm.data.datasets import DATASETS, Dataset, bars_and_stripes
from qbm.data.files import read_file
from qbm.data.mnist import coarse_grain
from qbm.data.sources import load

__all__ = ["DATASETS", "Dataset", "bars_and_stripes", "coarse_grain", "load", "read_file"]
