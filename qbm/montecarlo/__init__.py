"""Targets, weighted chains and their moves: what training and every answer share."""

from qbm.montecarlo.chains import Chains
from qbm.montecarlo.ising_target import IsingTarget
from qbm.montecarlo.moves import MOVES, Guide
from qbm.montecarlo.target import Target

__all__ = ["MOVES", "Chains", "Guide", "IsingTarget", "Target"]
