"""From a machine that was trained elsewhere to the estimator that answers questions about it."""

from typing import Any

import networkx as nx

from qbm.core import Machine, Sampling
from qbm.estimators.general import BoltzmannMachine
from qbm.estimators.generative import WARM, GenerativeEstimator
from qbm.estimators.layered import DBM, RBM
from qbm.estimators.quantum import QBM
from qbm.ising import LayeredGraph, Problem
from qbm.support.errors import InputError


def from_machine(
    machine: Machine, sampling: Sampling | None = None, **params: Any
) -> GenerativeEstimator:
    """The RBM, DBM, QBM or BoltzmannMachine with this machine's distribution.

    Parameters
    ----------
    machine
        A `qbm.core.Machine` of binary units.
    sampling
        The one that trained it, whose population then helps answers to find every mode.
    params
        Further settings of the model.

    Examples
    --------
    >>> qbm.from_machine(qbm.core.Machine.random((9, 4))).components_.shape
    (4, 9)
    """
    if machine.kinds:
        raise InputError("Only a machine of binary units can do without its table's encoding.")
    params = WARM | params
    graph, problem, n_visible = machine.graph, machine.problem, machine.n_visible
    beta, gamma = problem.beta, problem.beta * problem.gamma
    layered = isinstance(graph, LayeredGraph) and graph.sizes[0] == n_visible
    hidden = graph.sizes[1:] if isinstance(graph, LayeredGraph) and layered else ()
    model: GenerativeEstimator
    if len(hidden) == 1:
        model = QBM(*hidden, gamma=gamma, **params) if gamma else RBM(*hidden, **params)
    elif hidden and not gamma:
        model = DBM(hidden, **params)
    else:
        network = nx.empty_graph(graph.n_spins)
        network.add_edges_from(graph.edges.tolist())
        model = BoltzmannMachine(network, list(range(n_visible)), gamma, **params)
    model._check_settings()
    classical = Problem.single(graph, beta * problem.fields[0], beta * problem.couplings[0])
    chains = sampling.state if sampling and "log_p" in sampling.state else {}
    return model._take(classical, n_visible, chains)
