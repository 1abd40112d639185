"""Compiled Monte Carlo and enumeration loops, vectorised across reads."""
