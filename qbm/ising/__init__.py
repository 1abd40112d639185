"""The core types: graphs, batches of Ising problems, ensembles and estimates."""

from qbm.ising.ensemble import Moments, Samples, WorldLines
from qbm.ising.estimate import Estimate, Estimates
from qbm.ising.graph import Array, Graph, LayeredGraph, SparseGraph
from qbm.ising.problem import Problem

__all__ = [
    "Array",
    "Estimate",
    "Estimates",
    "Graph",
    "LayeredGraph",
    "Moments",
    "Problem",
    "Samples",
    "SparseGraph",
    "WorldLines",
]
