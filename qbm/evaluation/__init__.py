"""Likelihoods, free energies and the sampler audit."""
