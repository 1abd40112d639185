"""Figures. They are made without pyplot, so they need no screen and leave no global state."""

from qbm.plots.basics import band, bars, figure, images, one_colour_each, save
from qbm.plots.devices import audit, embedding
from qbm.plots.mazes import policy
from qbm.plots.training import accuracy, comparison, training

__all__ = [
    "accuracy", "audit", "band", "bars", "comparison", "embedding", "figure", "images",
    "one_colour_each", "policy", "save", "training",
]  # fmt: skip
