"""Small machines with every kind of unit, and their distributions by brute force."""

import itertools
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import logsumexp

import qbm
from qbm.core import Machine
from qbm.ising import LayeredGraph
from qbm.ising.kinds import Kinds
from tests.reference import all_spins, random_problem

BINARY, GAUSSIAN = -1, 0
CODES = (GAUSSIAN, 3, BINARY, GAUSSIAN, 2)
NAN = np.nan
WHOLE = np.array([[0.7, 1, -1, -1, 1, -2.5, -1, 1], [-1.4, -1, -1, 1, -1, 0.3, 1, -1]])
HOLED = np.array([[NAN, 1, -1, -1, NAN, -2.5, -1, 1], [-1.4, NAN, NAN, NAN, -1, 0.3, NAN, NAN]])
_GRID = np.arange(-14, 14, 0.5)


def random_machine(hidden):
    graph = LayeredGraph((8, *hidden))
    machine = Machine(random_problem(graph, scale=0.4), 8, np.zeros(graph.n_spins))
    return replace(
        machine,
        kinds=Kinds.from_codes(np.array(CODES)),
        noise=np.array([0.6, 1.3]),
        floors=np.zeros(2),
    )


def log_z(machine, row=None):
    """Every missing cell runs over its levels, or over a grid on which a Gaussian sums exactly."""
    row, choices, first, log_step = np.full(8, NAN) if row is None else row, [], 0, 0.0
    noise = iter(machine.noise)
    for code in CODES:
        cell, scale = (
            row[first : (first := first + max(code, 1))],
            next(noise) if code == GAUSSIAN else 1,
        )
        levels = (
            _GRID[:, None]
            if code == GAUSSIAN
            else [[-1], [1]]
            if code == BINARY
            else 2 * np.eye(code) - 1
        )
        missing = np.isnan(cell).any()
        choices.append(levels if missing else [cell / scale])
        log_step += (np.log(0.5) if missing else -np.log(scale)) * (code == GAUSSIAN)
    visible = np.array([np.concatenate(cells) for cells in itertools.product(*choices)])
    hidden, problem = all_spins(machine.graph.n_spins - 8), machine.problem
    matrix = np.zeros((problem.n_spins,) * 2)
    matrix[*machine.graph.edges.T] = problem.couplings[0]
    energies = (visible @ problem.fields[0, :8] + (visible[:, [0, 5]] ** 2).sum(axis=1) / 2)[
        :, None
    ]
    energies = energies + (visible @ matrix[:8, 8:] + problem.fields[0, 8:]) @ hidden.T
    energies += np.vecdot(hidden @ matrix[8:, 8:], hidden) + problem.offset[0]
    return logsumexp(-energies) + log_step


def wards(n_rows, seed=0):
    """Three separate groups of the shares 0.7, 0.25 and 0.05."""
    rng = np.random.default_rng(seed)
    group = rng.choice(3, n_rows, p=[0.7, 0.25, 0.05])
    centres = np.array([[0, 0, 0, 0], [8, -8, 8, 0], [-8, -8, 0, 8]])
    table = pd.DataFrame(centres[group] + rng.normal(size=(n_rows, 4)), columns=list("abcd"))
    ward = np.where(rng.random(n_rows) < 0.9, group, rng.integers(3, size=n_rows))
    return table.assign(
        ward=np.array(["east", "north", "west"])[ward],
        smoker=(group == 1) ^ (rng.random(n_rows) < 0.05),
    )


def shares(table):
    return np.array(
        [
            np.mean(table.b > -4),
            np.mean((table.b < -4) & (table.a > 0)),
            np.mean((table.b < -4) & (table.a < 0)),
        ]
    )


@cache
def trained(kind):
    model = qbm.RBM(8) if kind == "rbm" else qbm.DBM((6, 3))
    settings = {"sampler": "exact", "n_updates": 800, "weight_decay": 1e-5, "random_state": 0}
    return model.set_params(**settings).fit(wards(1000))
