"""A Boltzmann machine's parameters."""

from dataclasses import dataclass, field, replace

import networkx as nx
import numpy as np

from qbm.ising import Array, Graph, LayeredGraph, Problem
from qbm.ising.graph import check_size, graph_from_state, graph_state
from qbm.ising.kinds import Kinds, padded
from qbm.ising.networks import in_unit_order, index_graph
from qbm.models.clamping import Clamp, first_spins
from qbm.montecarlo.paths import base_fields
from qbm.support.errors import check_count, check_number
from qbm.support.randomness import RandomState, as_seed, stream
from qbm.support.state import State


@dataclass(frozen=True, eq=False)
class Machine:
    """A Boltzmann machine's parameters, in spins. An estimator's is at beta 1.

    Attributes
    ----------
    problem
        The fields and couplings, as a `qbm.ising.Problem`.
    n_visible
        How many of the first spins are seen.
    centre : (n_spins,)
        Follows the mean spins under the data. Gradients are taken about it, and annealing towards
        the model starts from it.
    kinds
        Of the visible units of a layered machine, if they are not all binary.
    noise, floors : (n_gaussian,)
        A Gaussian unit holds its value divided by its noise, which is learned and stays above its
        floor.

    Examples
    --------
    >>> qbm.core.Machine.random((4, 3)).problem.couplings.shape
    (1, 12)
    """

    problem: Problem
    n_visible: int
    centre: Array
    kinds: Kinds | None = None
    noise: Array = field(default_factory=lambda: np.empty(0))
    floors: Array = field(default_factory=lambda: np.empty(0))

    @classmethod
    def centred(
        cls, graph: Graph, n_visible: int, biases: Array, couplings: Array, centre: Array
    ) -> "Machine":
        """From E = sum_i a_i (s_i - c_i) + sum_(ij) J_ij (s_i - c_i)(s_j - c_j), a = `biases`."""
        fields = biases - graph.neighbour_sums(couplings[None], centre[None, None])[0, 0]
        return cls(Problem.single(graph, fields, couplings), n_visible, centre)

    @classmethod
    def random(
        cls, graph: Graph | nx.Graph | tuple[int, ...], n_visible: int | None = None,
        weight_scale: float = 0.05, random_state: RandomState = None,
    ) -> "Machine":  # fmt: skip
        """No fields, and 0/1 weights of the spread `weight_scale`.

        `graph` may be the sizes of layers, visible first. On any other graph, ours or networkx's,
        all spins are seen unless `n_visible` says how many of the first are.
        """
        if isinstance(graph, nx.Graph):
            graph = index_graph(graph, in_unit_order(graph))
        if not isinstance(graph, Graph):
            for size in graph or (None,):
                check_count("The size of a layer", size)
            graph = LayeredGraph(tuple(map(int, graph)))
        check_size(graph)
        if n_visible is None:
            n_visible = graph.sizes[0] if isinstance(graph, LayeredGraph) else graph.n_spins
        check_count("n_visible", n_visible, high=graph.n_spins)
        check_number("weight_scale", weight_scale)
        rng, zeros = stream(as_seed(random_state), "weights"), np.zeros(graph.n_spins)
        couplings = rng.normal(0, weight_scale / 4, graph.n_edges)
        return cls(Problem.single(graph, zeros, couplings), n_visible, zeros)

    @property
    def graph(self) -> Graph:
        """Which spins are coupled."""
        return self.problem.graph

    @property
    def is_layered(self) -> bool:
        """Whether the visible units are the first of two or more layers."""
        graph = self.graph
        return isinstance(graph, LayeredGraph) and graph.sizes[0] == self.n_visible < graph.n_spins

    @property
    def visible_kinds(self) -> Kinds:
        """`kinds`, also where they are all binary."""
        return padded(self.kinds, self.n_visible)

    @property
    def parameters(self) -> dict[str, Array]:
        """All that training may change, under the names of a `Gradient`'s parts."""
        problem = self.problem
        biases = {"fields": problem.fields[0], "couplings": problem.couplings[0]}
        return biases | {"gamma": np.array(float(problem.gamma)), "noise": self.noise}

    def stepped(self, name: str, change: Array) -> "Machine":
        """With `change` added to gamma, whose sign is a gauge, or to the noise's logarithm."""
        if name == "gamma":
            return self.with_gamma(abs(self.problem.gamma + change.item()))
        return replace(self, noise=np.maximum(self.noise * np.exp(change), self.floors))

    @property
    def centred_biases(self) -> Array:
        """(n_spins,): the local fields when every spin is at its centre."""
        return self.problem.local_fields(self.centre[None, None])[0, 0]

    @property
    def base_fields(self) -> Array:
        """(1, n_spins): independent spins with these fields have about the centre as their mean."""
        return base_fields(self.centre)[None]

    def moved(
        self, centre: Array, bias_step: Array | float, couplings: Array,
        limits: tuple[float, float | Array] | None, falls: Array | None = None,
    ) -> "Machine":  # fmt: skip
        """With new `couplings`, and biases moved as measured from `centre`.

        `limits` are the largest beta x field and beta x coupling. `falls` are the old couplings
        less the new, if those are at hand.
        """
        problem = self.problem
        if limits:
            couplings = np.clip(couplings, -limits[1] / problem.beta, limits[1] / problem.beta)
        if limits or falls is None:
            falls = problem.couplings[0] - couplings
        pull = problem.graph.neighbour_sums(falls[None], centre.astype(falls.dtype)[None, None])[0]
        fields = problem.fields + bias_step + pull
        if limits:
            fields = np.clip(fields, -limits[0] / problem.beta, limits[0] / problem.beta)
        after = Problem(
            problem.graph, fields, couplings[None], problem.offset, problem.beta, problem.gamma
        )
        return self.with_problem(after, self.centre)

    def with_problem(self, problem: Problem, centre: Array) -> "Machine":
        """As `replace`, which takes three times as long."""
        return Machine(problem, self.n_visible, centre, self.kinds, self.noise, self.floors)

    def clip_to_limits(self, limits: tuple[float, float | Array]) -> "Machine":
        """The centred biases stay as far as they can, and so do the units' means."""
        return self.moved(self.centre, 0.0, self.problem.couplings[0], limits)

    def with_kinds(self, kinds: Kinds | None, floors: Array) -> "Machine":
        """This untrained machine with units of these kinds, whose means are still the centre."""
        if kinds is None:
            return self
        visible, fields = slice(self.n_visible), self.problem.fields.copy()
        fields[0, visible] += kinds.fields_for(self.centre[visible]) - self.centred_biases[visible]
        problem, noise = replace(self.problem, fields=fields), np.ones(len(floors))
        return replace(self, problem=problem, kinds=kinds, noise=noise, floors=floors)

    @property
    def scales(self) -> Array:
        """(n_spins,): what each unit's value is divided by, to give the spin that it holds."""
        scales = np.ones(self.graph.n_spins)
        scales[self.visible_kinds.gaussian] = self.noise
        return scales

    @property
    def is_gaussian(self) -> Array:
        """(n_spins,): which units are real numbers."""
        real = np.zeros(self.graph.n_spins, bool)
        real[self.visible_kinds.gaussian] = True
        return real

    def own_energies(self, held: Array, spins: Array) -> Array:
        """The sum of s^2 / 2 + ln noise over the Gaussian units among `held`, where not NaN."""
        real = self.is_gaussian[held]
        return np.nansum(spins[..., real] ** 2 / 2 + np.log(self.scales[held[real]]), axis=-1)

    def with_gamma(self, gamma: float) -> "Machine":
        """The same machine in this transverse field."""
        return replace(self, problem=replace(self.problem, gamma=float(gamma)))

    def with_beta(self, beta: float) -> "Machine":
        """The same machine at this inverse temperature."""
        problem = replace(self.problem, beta=float(beta))
        problem.check_finite()
        return self.with_problem(problem, self.centre)

    def visible_clamp(self) -> Clamp:
        """The clamp that holds every visible spin."""
        return first_spins(self.graph, self.n_visible)

    def binary_parameters(self) -> tuple[Array, Array]:
        """The biases b and weights w of E = -b.x - sum w_ij x_i x_j, x in 0/1. They are read-only.

        A Gaussian unit has the further energy (2 x - 1)^2 / (2 noise^2).
        """
        problem, all_off = self.problem, -np.ones((1, 1, self.graph.n_spins))
        if len(self.noise):
            factors = 1 / self.scales[None, None]
            couplings = problem.couplings * self.graph.pair_sums(factors, factors)
            problem = replace(problem, fields=problem.fields * factors[0], couplings=couplings)
        biases, weights = -2 * problem.local_fields(all_off)[0, 0], -4 * problem.couplings[0]
        biases.flags.writeable = weights.flags.writeable = False
        return biases, weights

    def to_state(self) -> State:
        """As a dictionary of arrays, which `from_state` reads."""
        state = graph_state(self.graph) | self.parameters
        state |= {"n_visible": np.array(self.n_visible), "centre": self.centre}
        if self.kinds:
            state |= {"kinds": self.kinds.codes, "floors": self.floors}
        return state

    @classmethod
    def from_state(cls, state: State, graph: Graph | None = None) -> "Machine":
        """Pass `graph` to reuse what it has cached."""
        graph = graph or graph_from_state(state)
        fields, couplings = state["fields"], state["couplings"]
        shapes = fields.shape, state["centre"].shape, couplings.shape
        if shapes != ((graph.n_spins,), (graph.n_spins,), (graph.n_edges,)):
            raise ValueError("the parameters do not fit the graph")
        problem = Problem(
            graph, fields[None], couplings[None], np.zeros(1), 1.0, float(state["gamma"])
        )
        machine = cls(problem, int(state["n_visible"]), state["centre"])
        if "kinds" not in state:
            return machine
        if state["kinds"].clip(1).sum() != machine.n_visible:
            raise ValueError("the kinds of unit do not fit the graph")
        kinds = Kinds.from_codes(state["kinds"])
        return replace(machine, kinds=kinds, noise=state["noise"], floors=state["floors"])


def stack(rbms: list[Machine]) -> Machine:
    """A deep machine from greedily trained RBMs, each of which saw the hidden units below it.

    An RBM already implies a prior over its hidden units, so the one above would count their
    correlations twice: its couplings are halved. Centred biases keep every unit's mean.
    """
    first = rbms[0]
    sizes = (first.n_visible, *(rbm.graph.n_spins - rbm.n_visible for rbm in rbms))
    biases = [first.centred_biases] + [rbm.centred_biases[rbm.n_visible :] for rbm in rbms[1:]]
    centre = [first.centre] + [rbm.centre[rbm.n_visible :] for rbm in rbms[1:]]
    couplings = [first.problem.couplings[0]] + [rbm.problem.couplings[0] / 2 for rbm in rbms[1:]]
    deep = Machine.centred(
        LayeredGraph(sizes), first.n_visible, *map(np.concatenate, (biases, couplings, centre))
    )
    return replace(first, problem=deep.problem, centre=deep.centre)
