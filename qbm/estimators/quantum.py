"""The quantum Boltzmann machine of Amin et al."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import dimod

from qbm.estimators.exchange import visible_first
from qbm.estimators.general import all_pairs
from qbm.estimators.generative import NO_FLIP, WARM, GenerativeEstimator
from qbm.estimators.reading import Data
from qbm.ising import Graph, LayeredGraph
from qbm.models.machine import Machine
from qbm.montecarlo.enumeration import check_listable
from qbm.samplers import Sampler, SamplerLike
from qbm.support.errors import InputError, check_choice, check_count, check_flag
from qbm.training.objectives import Objective, QuantumLikelihood


@dataclass(eq=False, repr=False)
class QBM(GenerativeEstimator):
    """A quantum Boltzmann machine.

    P(v) is the probability of measuring v in the state exp(-H) / Z, where H = E - gamma sum_i
    sigma^x_i.

    Parameters
    ----------
    n_hidden
        The number of hidden qubits.
    gamma
        The transverse field.
    objective : "bound" or "exact"
        The Golden-Thompson bound needs only samples. The exact likelihood is diagonalised, up to
        12 units in all.
    learn_gamma
        Train gamma too; the result is `gamma_`. The bound would only drive it to zero, so this
        needs the exact objective.
    lateral
        Couple the visible units to each other, as they always are without hidden units.
    data_phase : "auto", "exact", "sampler" or "local"
        How the bound averages the hidden qubits, as in `DBM`.
    sampler
        A name with optional settings, one of `qbm.samplers`, or any dimod sampler. By default
        `neal`, or `sqa` where gamma > 0.
    numbers
        This model has binary units only, so a table of other columns needs "codes".
    n_bins
        For each numeric column, with `numbers="bins"`, which this model does not take.

    Attributes
    ----------
    gamma_
        The transverse field after training.

    References
    ----------
    Amin et al., Quantum Boltzmann machine, 2018, arXiv:1601.02036.

    Examples
    --------
    >>> rows = qbm.data.bars_and_stripes(2)
    >>> qbm.QBM(2, sampler="exact", n_updates=20).fit(rows).score_samples(rows).shape
    (6,)
    """

    n_hidden: int = 4
    gamma: float = 1.0
    objective: str = "bound"
    learn_gamma: bool = False
    lateral: bool = False
    data_phase: str = "auto"
    sampler: SamplerLike = field(default=None, kw_only=True)

    def _why_binary(self) -> str:
        return NO_FLIP

    def _graph(self, n_visible: int) -> Graph:
        check_count("n_hidden", self.n_hidden, low=0)
        check_flag("lateral", self.lateral)
        if self.lateral or self.n_hidden == 0:
            return all_pairs(n_visible + self.n_hidden, n_visible)
        return LayeredGraph((n_visible, int(self.n_hidden)))

    def _objective(self, machine: Machine, data: Data, sampler: Sampler) -> Objective:
        check_choice("objective", self.objective, ("bound", "exact"))
        check_flag("learn_gamma", self.learn_gamma)
        if self.learn_gamma and (self.objective == "bound" or self.gamma == 0):
            raise InputError("learn_gamma needs objective='exact', and a first gamma above 0.")
        if self.objective == "bound":
            return super()._objective(machine, data, sampler)
        if self.sampler is not None and not sampler.abilities.exact:
            raise InputError("objective='exact' diagonalises, and uses no sampler. Leave it out.")
        check_listable(machine.graph.n_spins, quantum=True)  # it is diagonalised even at gamma = 0
        return QuantumLikelihood(self.learn_gamma)

    def _report_method(self) -> str:
        return "exact" if self.objective == "exact" else "auto"

    @property
    def gamma_(self) -> float:
        """The transverse field after training."""
        return self.machine_.problem.gamma

    @classmethod
    def from_bqm(cls, bqm: dimod.BQM, visible: int | Sequence[Hashable], **params: Any) -> Self:
        """The machine whose E is this model.

        Parameters
        ----------
        bqm
            A dimod model, in spins or bits.
        visible
            The labels of the visible variables, or how many of the first ones are visible.
        params
            Further settings of the model.
        """
        labels, n_visible = visible_first(bqm, visible)
        return cls(n_hidden=len(labels) - n_visible, **WARM | params)._adopt(bqm, labels, n_visible)
