"""A Boltzmann machine as a PyTorch layer. Sampling and gradients are those of `qbm.core`."""

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any, Self

import dimod
import numpy as np

from qbm.core import FreeEnergies, Gradient, Machine, Sampling, free_energy_and_grad
from qbm.estimators.adopting import from_machine
from qbm.estimators.drawing import MachineEstimator
from qbm.estimators.general import all_pairs
from qbm.estimators.generative import GenerativeEstimator
from qbm.estimators.layered import hidden_sizes
from qbm.ising import Array, Estimate, LayeredGraph
from qbm.models.units import Units
from qbm.samplers import Population, SamplerLike, resolve
from qbm.samplers.account import Account
from qbm.samplers.base import shown
from qbm.samplers.registry import charged_to
from qbm.support.compute import serial_blas
from qbm.support.errors import DivergenceError, InputError, check_count, check_number
from qbm.support.randomness import RandomState, as_seed, stream
from qbm.support.state import unnest
from qbm.training.objectives import Generative, first_state, source_of, states_of

try:
    import torch
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("qbm.torch needs PyTorch: install the extra 'torch'.") from error

Pullback = Callable[[Array, bool], tuple[Array, Array | None]]


class _FromCore(torch.autograd.Function):
    """`value`, whose `pullback(weights, wants_x)` gives the gradients by the parameters and x."""

    @staticmethod
    def forward(ctx: Any, biases: Any, weights: Any, x: Any, value: Any, pullback: Pullback) -> Any:
        ctx.pullback, ctx.n_biases, ctx.x_shape = pullback, len(biases), x.shape
        ctx.places = [{"dtype": part.dtype, "device": part.device} for part in (weights, x)]
        return torch.as_tensor(value, **ctx.places[0])

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, weights: Any) -> Any:
        by_parameters, by_x = ctx.pullback(_numpy(weights), ctx.needs_input_grad[2])
        both, n = torch.as_tensor(by_parameters, **ctx.places[0]), ctx.n_biases
        if by_x is not None:
            by_x = torch.as_tensor(by_x, **ctx.places[1]).reshape(ctx.x_shape)
        return both[:n], both[n:], by_x, None, None


def _numpy(tensor: torch.Tensor) -> Array:
    return tensor.detach().to("cpu", torch.float64).numpy()


class Boltzmann(torch.nn.Module):
    """P(x) is proportional to the sum over hidden units of exp(-E). Inputs lie in [0, 1].

    The parameters `biases` (units,) and `weights` (edges,) are those of
    E = -b.u - sum_(ij) w_ij u_i u_j + a constant, where u = x - 1/2 and visible units come first.
    The constant gives the state with all units off the energy 0.

    Parameters
    ----------
    n_hidden
        One layer's size, several for a deep machine, or 0 to couple the visible units directly.
    sampler, data_phase, gamma
        As in `qbm.BoltzmannMachine`.
    """

    def __init__(
        self, n_visible: int, n_hidden: int | tuple[int, ...] = 16, sampler: SamplerLike = None,
        random_state: RandomState = None, *, gamma: float = 0.0, data_phase: str = "auto",
    ) -> None:  # fmt: skip
        super().__init__()
        check_count("n_visible", n_visible)
        check_number("gamma", gamma)
        if random_state is None:  # so that torch.manual_seed holds here too
            random_state = int(torch.randint(2**62, ()))
        self._seed, self._data_phase = as_seed(random_state), data_phase
        graph = (
            all_pairs(n_visible, n_visible)
            if n_hidden == 0
            else LayeredGraph((n_visible, *hidden_sizes(n_hidden)))
        )
        self._take(
            Machine.random(graph, n_visible, random_state=self._seed).with_gamma(gamma), sampler
        )

    def _take(self, machine: Machine, sampler: SamplerLike) -> None:
        graph, problem, self._account = machine.graph, machine.problem, Account()
        self._units = Units(graph, np.zeros(graph.n_spins), np.full(graph.n_spins, 0.5))
        self._form, self._given = machine, sampler
        chosen = charged_to(resolve(sampler, problem.gamma), self._account)
        self._objective = Generative(machine, chosen, self._data_phase)
        self._state = first_state(self._objective, stream(self._seed, "prepare"))
        self._n_calls = {"training": 0, "other": 0}
        self.biases, self.weights = (
            torch.nn.Parameter(torch.empty(n)) for n in (graph.n_spins, graph.n_edges)
        )
        self._write(machine)

    def _write(self, machine: Machine) -> None:
        spins = np.append(machine.problem.fields, machine.problem.couplings)
        parts = np.split(spins / self._units.scales, [len(self.biases)])
        for parameter, values in zip((self.biases, self.weights), parts, strict=True):
            parameter.data.copy_(torch.as_tensor(values))

    @property
    def machine(self) -> Machine:
        """The parameters in spins. Any beyond a device's limits are first put back within them."""
        parameters = np.append(_numpy(self.biases), _numpy(self.weights))
        if not np.isfinite(parameters.sum()):
            raise DivergenceError(
                "A parameter of the layer is not finite. Lower the learning rate."
            )
        problem = self._units.problem(parameters[None], gamma=self._form.problem.gamma)
        machine = replace(self._form, problem=problem)
        if limits := self._objective.limits(self._state):
            self._write(machine := machine.clip_to_limits(limits))
        return machine

    def _rng(self, purpose: str) -> np.random.Generator:
        self._n_calls[purpose] += 1
        return stream(self._seed, purpose, self._n_calls[purpose])

    def _spins(self, x: torch.Tensor) -> Array:
        n_visible = self._form.n_visible
        if not isinstance(x, torch.Tensor) or x.shape[-1:] != (n_visible,) or not x.numel():
            found = tuple(x.shape) if isinstance(x, torch.Tensor) else type(x).__name__
            raise InputError(f"x must be a tensor of rows of {n_visible:,} values, not {found}.")
        spins = 2 * _numpy(x).reshape(-1, n_visible) - 1
        if not np.abs(spins).max() <= 1 + 1e-5:  # straight-through estimators round a little
            raise InputError(f"x must lie in [0, 1], but runs from {x.min():g} to {x.max():g}.")
        return spins.clip(-1, 1).astype(np.float32 if x.dtype == torch.float32 else float)

    def _clamped(self, x: torch.Tensor) -> tuple[Machine, FreeEnergies, dict[str, Sampling]]:
        rng = self._rng("training" if torch.is_grad_enabled() else "other")
        spins, machine = self._spins(x), self.machine
        samplings = self._objective.samplings(self._state, rng)
        return machine, self._objective.clamped(machine, spins, samplings), samplings

    def _keep(self, samplings: dict[str, Sampling]) -> None:
        """Validation must not move the population, but a calibration that was paid for stays."""
        newly_calibrated = self._account.qpu_calls and not self._objective.limits(self._state)
        if torch.is_grad_enabled() or newly_calibrated:
            self._state = states_of(samplings)

    @property
    def _source(self) -> str:
        """The samplers to which a state belongs."""
        used = self._objective.samplers().values()
        return "; ".join(f"{sampler.n_reads} reads of {sampler}" for sampler, _ in used)

    def _by_parameters(self, gradient: Gradient) -> Array:
        return self._units.gradient(gradient.fields, gradient.couplings)

    def loss(self, x: torch.Tensor) -> torch.Tensor:
        """A number with the gradient of the mean -ln P(x), by the parameters and by x.

        With the sampler "exact" it is that mean. Any other gives the gradient without ln Z, and the
        number is then only the data's mean energy less the model's: use `log_likelihood` to report.
        """
        with serial_blas():
            machine, data, samplings = self._clamped(x)
            free = free_energy_and_grad(machine, sampler=samplings["model"], near=data)
            gradient, problem = data.grad() - free.grad(), machine.problem
            by_x = 2 * data.grad_of_values() if x.requires_grad else None
            if free.is_sampled:
                value = (
                    gradient.fields @ problem.fields[0] + gradient.couplings @ problem.couplings[0]
                )
            else:
                value = data.value.mean() - free.value
        self._keep(samplings)
        slopes = self._by_parameters(gradient)

        def pullback(weight: Array, wants_x: bool) -> tuple[Array, Array | None]:
            return weight * slopes, None if by_x is None else weight * by_x

        return _FromCore.apply(self.biases, self.weights, x, value, pullback)

    def free_energy(self, x: torch.Tensor) -> torch.Tensor:
        """F(x) = -ln sum_hidden exp(-E) for each row, with its gradient by the parameters and x."""
        with serial_blas():
            machine, data, samplings = self._clamped(x)
            value, graph = data.value.reshape(x.shape[:-1]), machine.graph
        self._keep(samplings)
        all_off = Gradient(-np.ones(graph.n_spins), np.ones(graph.n_edges))

        def pullback(weights: Array, wants_x: bool) -> tuple[Array, Array | None]:
            with serial_blas():
                gradient = data.grad(weights.ravel()) - weights.sum() * all_off
                by_x = 2 * data.grad_of_values(weights.ravel()) if wants_x else None
            return self._by_parameters(gradient), by_x

        value = value - machine.problem.energies(all_off.fields[None, None]).item()
        return _FromCore.apply(self.biases, self.weights, x, value, pullback)

    forward = free_energy

    # Questions, which go to an estimator and never to the training sampler.

    def to_estimator(self, **params: Any) -> GenerativeEstimator:
        """A copy as an `RBM`, `DBM`, `QBM` or `BoltzmannMachine`, with these further settings."""
        chains = Sampling(state=unnest("model", self._state))
        settings = {"sampler": self._given, "random_state": self._seed} | params
        return from_machine(self.machine, chains, **settings)

    @classmethod
    def from_estimator(
        cls, model: MachineEstimator, sampler: SamplerLike = None, random_state: RandomState = None
    ) -> Self:
        """A layer with a fitted model's machine and, by default, its sampler and seed."""
        if not isinstance(model, MachineEstimator):
            raise InputError(f"A {type(model).__name__} holds no single Boltzmann machine.")
        machine, seed = model.machine_, model.seed_ if random_state is None else random_state
        layer = cls(1, 1, "exact", seed)
        layer._data_phase = getattr(model, "data_phase", "auto")
        layer._take(machine, model.sampler if sampler is None else sampler)
        chains, (used, _) = model._chains(), layer._objective.samplers()["model"]
        if isinstance(used, Population) and len(chains.get("log_p", ())) == used.n_reads:
            chains = {name: chains[name] for name in ("chains", "log_p", "log_weights")}
            layer._state |= nest("model", chains)
        return layer

    def sample(self, n_samples: int = 1, random_state: RandomState = None, **options: Any) -> Any:
        """Rows of 0 and 1, with no gradient. The options are those of `RBM.sample`."""
        seed = self._rng("other") if random_state is None else random_state
        rows = self.to_estimator().sample(n_samples, seed, **options)
        return torch.as_tensor(rows).to(self.weights)

    def log_likelihood(self, x: torch.Tensor, **options: Any) -> Estimate:
        """The mean ln P(x), with its error and method. See `RBM.log_likelihood`."""
        return self.to_estimator().log_likelihood((self._spins(x) + 1) / 2, **options)

    def to_bqm(self, vartype: Any = "BINARY") -> dimod.BQM:
        return self.to_estimator().to_bqm(vartype)

    @property
    def diagnostics(self) -> dict[str, Any]:
        """What gives the statistics, that sampler's present figures, and any QPU time spent."""
        spent = asdict(self._account) if self._account.qpu_calls else {}
        own = shown(unnest("model", self._state))
        return {"statistics": source_of(self._objective)} | own | spent

    # `state_dict` holds tensors and plain values only, so that `torch.load` needs no pickle.

    def get_extra_state(self) -> dict[str, Any]:
        arrays = {
            name: str(array) if array.dtype.kind == "U" else torch.tensor(array)
            for name, array in self._state.items()
        }
        return {
            "samplers": arrays, "source": self._source, "seed": str(self._seed),
            "n_calls": dict(self._n_calls), "account": asdict(self._account),
        }  # fmt: skip

    def set_extra_state(self, state: dict[str, Any]) -> None:
        """Another kind of sampler starts afresh, since the chains and calibration are not its."""
        self._seed, self._n_calls = int(state["seed"]), dict(state["n_calls"])
        vars(self._account).update(state["account"])
        if state["source"] == self._source:
            self._state = {
                name: np.array(value) if isinstance(value, str) else value.cpu().numpy().copy()
                for name, value in state["samplers"].items()
            }

    def extra_repr(self) -> str:
        n_visible, n_hidden = self._form.n_visible, len(self.biases) - self._form.n_visible
        return f"{n_visible=}, {n_hidden=}, statistics from {source_of(self._objective)}"
