"""Kernels on plain arrays, which know nothing of graphs or problems."""
