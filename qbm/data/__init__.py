"""Data sets by name, and users' own tables."""

from qbm.data.datasets import DATASETS, Dataset, bars_and_stripes, load

__all__ = ["DATASETS", "Dataset", "bars_and_stripes", "load"]
