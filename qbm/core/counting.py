"""The papers' free energy: mean energy, minus the entropy of the reads' own frequencies.

That entropy cannot pass ln(n_reads), so the estimate is biased, and with a transverse field it is
not an estimate of the free energy at all. It is here to reproduce the papers.
"""

import numpy as np

from qbm.ising import Array, Samples, WorldLines
from qbm.support.errors import InputError


def counted_free_energy(samples: Samples, n_stacked: int) -> Array:
    """For each row.

    With gamma > 0 a configuration is a ring of M slices, of the energy

        mean_m E(s^m) - w sum_m s^m . s^(m+1),    w = ln coth(beta gamma / M) / (2 beta).

    Plain readouts are stacked `n_stacked` at a time as if they were slices, as Levit et al. do.
    """
    problem = samples.problem
    if isinstance(samples, WorldLines):
        slices = samples.slices
    else:
        n_slices, n_reads = n_stacked if problem.gamma else 1, int(samples.counts.sum(axis=1).min())
        if n_reads < n_slices:
            raise InputError(f"Stacking {n_slices} replicas needs at least as many reads.")
        reads = [
            np.repeat(s, c.astype(int), axis=0)
            for s, c in zip(samples.spins, samples.counts, strict=True)
        ]
        slices = np.array([row[: n_reads - n_reads % n_slices] for row in reads])
        slices = slices.reshape(problem.batch, -1, n_slices, problem.n_spins)
    batch, n_rings, n_slices, n_spins = slices.shape
    energies = (
        problem.energies(slices.reshape(batch, -1, n_spins)).reshape(slices.shape[:3]).mean(axis=2)
    )
    if problem.gamma:
        link = -np.log(np.tanh(problem.beta * problem.gamma / n_slices)) / (2 * problem.beta)
        energies = energies - link * (slices * np.roll(slices, 1, axis=2)).sum(axis=(2, 3))
    packed = np.packbits(slices.reshape(batch, n_rings, -1) > 0, axis=2)
    rings = np.ascontiguousarray(packed).view(f"V{packed.shape[2]}")[..., 0]
    labels = np.unique(rings, return_inverse=True)[1].reshape(batch, n_rings)
    _, which, counts = np.unique(
        labels + labels.size * np.arange(batch)[:, None], return_inverse=True, return_counts=True
    )
    entropy = -np.log(counts[which].reshape(batch, n_rings) / n_rings).mean(axis=1)
    return energies.mean(axis=1) - entropy / problem.beta
