"""Boltzmann machines trained by annealing."""

__version__ = "0.1.0"
