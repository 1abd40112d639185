"""Data sets by name, and users' own tables."""

from qbm.data.datasets import DATASETS, Dataset, bars_and_stripes, load
from qbm.data.mnist import coarse_grain

__all__ = ["coarse_grain", "DATASETS", "Dataset", "bars_and_stripes", "load"]
