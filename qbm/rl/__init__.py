"""Reinforcement learning with Q = -F, its baselines, and the papers' mazes."""

from qbm.rl.agent import Agent
from qbm.rl.baselines import NeuralAgent, TabularAgent
from qbm.rl.free_energy_agent import FreeEnergyAgent
from qbm.rl.layouts import two_chimera_cells
from qbm.rl.maze import ACTIONS, Maze

__all__ = [
    "ACTIONS",
    "Agent",
    "FreeEnergyAgent",
    "Maze",
    "NeuralAgent",
    "TabularAgent",
    "two_chimera_cells",
]
