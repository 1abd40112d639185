"""From a machine that was trained elsewhere to the estimator that answers questions about it."""

from dataclasses import replace
from typing import Any

import networkx as nx
import numpy as np

from qbm.core import Machine, Sampling
from qbm.data.encoding import Encoding
from qbm.data.inputs import Inputs
from qbm.estimators.general import BoltzmannMachine
from qbm.estimators.generative import WARM, GenerativeEstimator, centred
from qbm.estimators.layered import DBM, RBM
from qbm.estimators.quantum import QBM
from qbm.ising import LayeredGraph, Problem
from qbm.montecarlo.chains import population_in


def from_machine(
    machine: Machine, sampling: Sampling | None = None, **params: Any
) -> GenerativeEstimator:
    """The RBM, DBM, QBM or BoltzmannMachine with this machine's distribution.

    Parameters
    ----------
    machine
        A `qbm.core.Machine`. If it has kinds of unit, the model has a column for each bit, for
        each categorical unit's level as an index, and for each Gaussian unit's value.
    sampling
        The one that trained it, whose population then helps answers to find every mode.
    params
        Further settings of the model.

    Examples
    --------
    >>> qbm.from_machine(qbm.core.Machine.random((9, 4))).components_.shape
    (4, 9)
    """
    machine, params = _at_beta_1(machine), WARM | params
    graph, gamma, n_visible = machine.graph, machine.problem.gamma, machine.n_visible
    hidden = graph.sizes[1:] if isinstance(graph, LayeredGraph) and machine.is_layered else ()
    model: GenerativeEstimator
    if len(hidden) == 1:
        model = QBM(*hidden, gamma=gamma, **params) if gamma else RBM(*hidden, **params)
    elif hidden:
        model = DBM(hidden, gamma=gamma, **params)
    else:
        network = nx.empty_graph(graph.n_spins)
        network.add_edges_from(graph.edges.tolist())
        model = BoltzmannMachine(network, list(range(n_visible)), gamma, **params)
    chains = sampling.state if sampling and population_in(sampling.state) else {}
    if not machine.kinds:
        return model._take(centred(machine.with_gamma(0).problem, n_visible), chains)
    encoding = Encoding.of_units(machine.kinds, machine.floors)
    return model._take(machine, chains, Inputs("", len(encoding.columns), encoding))


def _at_beta_1(machine: Machine) -> Machine:
    """With the same distribution: stronger weights, and less noise."""
    problem, beta = machine.problem, machine.problem.beta
    factors = np.where(machine.is_gaussian, beta**-0.5, 1.0)[None, None]
    fields = beta * factors[0, 0] * problem.fields[0]
    couplings = beta * problem.couplings[0] * machine.graph.pair_sums(factors, factors)[0]
    problem = Problem.single(machine.graph, fields, couplings, gamma=beta * problem.gamma)
    return replace(machine, problem=problem, noise=machine.noise * beta**-0.5)
