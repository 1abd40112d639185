"""The agent of Crawford et al., whose Q is minus a free energy."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import networkx as nx
import numpy as np

from qbm.core.regression import DEFAULT_RATES, Regression
from qbm.core.sampling import METHODS
from qbm.evaluation.solving import enumerates
from qbm.ising import Problem
from qbm.ising.networks import graph_from_settings, graph_settings, restored_label, stored_label
from qbm.montecarlo import IsingTarget
from qbm.rl import layouts
from qbm.rl.agent import Agent
from qbm.rl.machine_q import MachineQ
from qbm.samplers import Sampler, SamplerLike, resolve
from qbm.samplers.account import Account
from qbm.samplers.base import shown
from qbm.samplers.budget import SharedBudget
from qbm.samplers.registry import check_equilibrium, split_text
from qbm.samplers.stored import Absent
from qbm.support.errors import check_choice, check_count, check_flag, check_number, check_positive
from qbm.support.state import State, unnest

_SWEEPS_PER_PROBLEM = 1000  # over all reads and nodes
# An agent samples thousands of small problems, and learning averages over their noise.
_LIGHT_EFFORT: dict[str, dict[str, Any]] = {
    "neal": {"n_reads": 8, "n_sweeps": 15},
    "sa": {"n_reads": 32, "n_sweeps": 20},
    "sqa": {"n_reads": 6, "n_sweeps": 12, "tolerance": 0.02},
}
_EXTRA_READS = 8  # the factor for questions, which are few and deserve less noise


@dataclass(eq=False, repr=False)
class FreeEnergyAgent(Agent):
    """Q-learning with Q = -F, the free energy with an observation and an action clamped.

    Parameters
    ----------
    model : "rbm", "dbm" or "qbm"
        16 uncoupled hidden units; layers of 8 and 8 between the state and the action; or those
        layers in a transverse field.
    n_hidden
        Other sizes for those layers.
    graph, state_units, action_units
        Any networkx graph of hidden units, and those that see the state and the action (by
        default all).
    sampler
        By default `exact` where that is quick, and otherwise `neal`, or `sqa` where gamma > 0.
        Given by name, `neal`, `sa` and `sqa` take fewer reads and sweeps than for a model.
    units : "spin" or "binary"
        Hidden units of +-1, or of 0 and 1. Binary units that turn off stop learning.
    beta
        The inverse temperature.
    gamma
        By default 1 for "qbm", and otherwise 0.
    free_energy : "integration" or "counting"
        How reads give F: by thermodynamic integration, or by the papers' count of distinct reads.
    n_nodes
        The strengths of the couplings over which to integrate. By default, more as they grow.
    n_stacked
        When counting in a transverse field, the readouts that make a ring of slices.
    optimiser : "gauss-newton", "adagrad" or "sgd"
        The first takes the least step that fits a batch, at a rate that falls from 1 to 0 in each
        call of `learn`, and is the default when exploring. A maze's model gives one sample at a
        time, and there it is "adagrad". "sgd" is the papers' learning_rate x error x dQ/dw, by
        default at the rate 0.01.
    weight_scale
        The spread of the first weights.
    biases
        Whether units learn biases. Without them -F has a floor, and cannot reach the value of
        a final state. By default they do, except under the papers' "sgd" on raw rewards.

    References
    ----------
    Crawford et al., Reinforcement learning using quantum Boltzmann machines, 2016,
    arXiv:1612.05695.

    Examples
    --------
    >>> maze = qbm.rl.Maze.crawford()
    >>> qbm.rl.FreeEnergyAgent(random_state=0).learn(maze, n_steps=20).policy().shape
    (14,)
    """

    model: str = "rbm"
    n_hidden: int | tuple[int, ...] | None = None
    graph: nx.Graph | None = None
    state_units: Sequence[Hashable] | None = None
    action_units: Sequence[Hashable] | None = None
    sampler: SamplerLike = None
    units: str = "spin"
    beta: float = 1.0
    gamma: float | None = None
    free_energy: str = "integration"
    n_nodes: int | None = None
    n_stacked: int = 25
    optimiser: str | None = None
    weight_scale: float = 0.3
    biases: bool | None = None

    def _gamma(self) -> float:
        return float(self.model == "qbm") if self.gamma is None else self.gamma

    def _check_settings(self) -> None:
        check_choice("units", self.units, ("binary", "spin"))
        check_choice("free_energy", self.free_energy, METHODS)
        check_choice("optimiser", self.optimiser, [*DEFAULT_RATES, None])
        check_flag("biases", self.biases or False)
        check_count("n_nodes", 1 if self.n_nodes is None else self.n_nodes, high=1000)
        check_count("n_stacked", self.n_stacked)
        check_positive("beta", self.beta)
        check_positive("weight_scale", self.weight_scale)
        check_number("gamma", self._gamma())
        if not self._run.progress.states:
            self._lay_out()
        check_equilibrium(self._sampler(learning=True))
        super()._check_settings()

    def _lay_out(self) -> None:
        seeing = self.state_units, self.action_units
        self._layout = layouts.chosen(self.model, self.n_hidden, self.graph, *seeing)

    def _sampler(self, learning: bool) -> Sampler:
        given = self.sampler
        counted = self.free_energy == "counting"
        out_of_reach = not learning and (isinstance(given, Absent) or resolve(given).abilities.paid)
        if given is None or out_of_reach:
            graph = self._layout.graph
            zeros = np.zeros((1, graph.n_spins)), np.zeros((1, graph.n_edges)), np.zeros(1)
            target = IsingTarget(Problem(graph, *zeros, gamma=self._gamma()))
            exact = enumerates(target, _SWEEPS_PER_PROBLEM)
            given = "exact" if exact and not counted else "sqa" if self._gamma() else "neal"
        sampler = resolve(given)
        if learning:
            sampler = self._charged(sampler, self._run.account)
        else:  # a question must not move the count of QPU time
            sampler = sampler.charged_to(Account(), SharedBudget())
        if isinstance(given, str) and sampler.name in _LIGHT_EFFORT:
            sampler = replace(sampler, **_LIGHT_EFFORT[sampler.name] | split_text(given)[1])
        if learning or counted:  # the bias of counting depends on the number of reads
            return sampler
        return sampler.with_reads(_EXTRA_READS * sampler.n_reads)

    def _q_function(self, learning: bool) -> MachineQ:
        usual = "gauss-newton" if self._arguments.samples == "explore" else "adagrad"
        optimiser = self.optimiser or usual
        as_in_the_papers = self.optimiser == "sgd" and self.reward_range is None
        return MachineQ(
            *self._shared(), self._layout, self.units == "binary", self.beta, self._gamma(),
            not as_in_the_papers if self.biases is None else self.biases, self.weight_scale,
            Regression(optimiser, self.learning_rate or DEFAULT_RATES[optimiser]),
            self._sampler(learning),
            {"method": self.free_energy, "n_nodes": self.n_nodes, "n_stacked": self.n_stacked},
        )  # fmt: skip

    def _n_replayed(self) -> int:
        """Close values are told apart only by fitting many pairs at once, if that is cheap."""
        if self.n_replayed is not None or self.free_energy == "counting" or self._gamma():
            return super()._n_replayed()
        exact = not self._layout.graph.n_edges or self._sampler(learning=True).abilities.exact
        return 31 if exact else super()._n_replayed()

    def _budget(self) -> float | None:
        return self._sampler(learning=True).abilities.budget

    def _spending(self) -> dict[str, float]:
        return self._run.account.totals if self._sampler(learning=True).abilities.cost else {}

    @property
    def diagnostics_(self) -> dict[str, float]:
        """The sampler's present temperature, chain breaks and QPU time, where it has them."""
        return shown(unnest("sampler", self._state)) | self._spending()

    def _settings(self) -> dict[str, Any]:
        settings = super()._settings()
        params = settings["params"]
        for name in ("state_units", "action_units"):
            params[name] = params[name] and [stored_label(unit) for unit in params[name]]
        params["graph"] = self.graph and graph_settings(self.graph)
        return settings

    @classmethod
    def _restored(cls, settings: dict[str, Any], arrays: State, folder: Path | None) -> Self:
        agent = super()._restored(settings, arrays, folder)
        agent.set_params(**restored_layout(settings["params"]))._lay_out()
        whole = agent._layout.whole(agent._features.n_units, agent._spaces.n_actions)
        if agent._state["q/weights"].shape != (agent.n_runs, whole.n_spins + whole.n_edges):
            raise ValueError("the weights do not fit the graph")
        return agent


def restored_layout(params: dict[str, Any]) -> dict[str, Any]:
    """The graph and the units that see the state and the action, from a file's settings."""
    seeing = {name: params[name] for name in ("state_units", "action_units")}
    return {"graph": params["graph"] and graph_from_settings(params["graph"])} | {
        name: units and tuple(map(restored_label, units)) for name, units in seeing.items()
    }
