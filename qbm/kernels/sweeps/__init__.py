"""Kernels that sweep Markov chains of spins."""
