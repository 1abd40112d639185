"""A Boltzmann machine as a PyTorch layer. Sampling and gradients are those of `qbm.core`."""

import copy
import json
import zlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import dimod
import numpy as np
import pandas as pd

from qbm.core import FreeEnergies, Gradient, Machine, Sampling, free_energy_and_grad
from qbm.data.inputs import Inputs
from qbm.estimators.adopting import from_machine
from qbm.estimators.base import Estimator
from qbm.estimators.general import all_pairs
from qbm.estimators.generative import GenerativeEstimator
from qbm.estimators.layered import hidden_sizes
from qbm.ising import Array, Estimate, LayeredGraph
from qbm.ising.graph import sampling_precision
from qbm.models.units import Units
from qbm.montecarlo.chains import population_in
from qbm.samplers import SamplerLike, resolve
from qbm.samplers.account import Account
from qbm.samplers.base import shown
from qbm.support.compute import serial_blas
from qbm.support.errors import DivergenceError, InputError, check_count, check_number
from qbm.support.randomness import RandomState, as_seed, stream
from qbm.support.state import nest, unnest
from qbm.training.objectives import Generative, first_state, source_of, states_of

try:
    import torch
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("qbm.torch needs PyTorch: install the extra 'torch'.") from error

__all__ = ["Boltzmann"]

_VISIBLE_GAIN = 4.0
Pullback = Callable[[Array], tuple[Array, Array | None]]


class _FromCore(torch.autograd.Function):
    """`value`, whose `pullback(weights)` gives the gradients by `theta` and, if need be, x."""

    @staticmethod
    def forward(ctx: Any, theta: Any, centre: Any, x: Any, value: Any, pullback: Pullback) -> Any:
        """After `requires_grad_()`, data-parallel training waits to hear of the `centre` too."""
        ctx.pullback, ctx.like = pullback, (theta.data, x.data)
        return theta.new_tensor(value)

    @staticmethod
    def backward(ctx: Any, weights: Any) -> Any:
        if torch.is_grad_enabled():
            raise InputError("The layer has first derivatives only, so create_graph is no use.")
        (by_theta, by_x), (theta, x) = ctx.pullback(_numpy(weights)), ctx.like
        by_x = None if by_x is None else torch.from_numpy(by_x.reshape(x.shape)).to(x)
        return torch.from_numpy(by_theta).to(theta), None, by_x, None, None


def _numpy(tensor: torch.Tensor) -> Array:
    usual = tensor.dtype in (torch.float32, torch.float64)
    return (tensor if usual else tensor.float()).numpy(force=True)


def _is_one_of_many() -> bool:
    distributed = torch.distributed
    is_running = distributed.is_available() and distributed.is_initialized()
    return is_running and distributed.get_world_size() > 1


def _replicas() -> Any:
    """The process group of the `DistributedDataParallel` whose forward pass this is, if any."""
    wrapper = torch.nn.parallel.DistributedDataParallel._get_active_ddp_module()
    return None if wrapper is None else wrapper.process_group


class Boltzmann(torch.nn.Module):
    """P(x) is proportional to the sum over hidden units of exp(-E). Inputs lie in [0, 1].

    The parameter `theta` holds a bias for each unit, visible ones first, and then the weights:

        E = -4 b.(x - c) - b'.(h - 1/2) - (x - c) W (h - 1/2) + a constant

    and likewise for further layers. The constant gives the state with all units off the energy 0.
    The first batch that is trained on sets the `centre` c to its mean, and moves the biases so that
    P stays as it is. Without that and the factor 4, sparse data would saturate the hidden units
    before the visible biases had found their place.

    Parameters
    ----------
    n_visible
        The width of a row.
    n_hidden
        One layer's size, several for a deep machine, or 0 to couple the visible units directly.
    sampler, data_phase, gamma
        As in `qbm.BoltzmannMachine`.
    random_state
        By default a seed from PyTorch's generator.

    Attributes
    ----------
    theta : (n_spins + n_edges + n_gaussian,)
        The parameter that is trained. It ends with the logarithm of any Gaussian unit's noise.
    centre : (n_visible,)
        A parameter with no gradient, so that whatever averages or copies parameters takes it along.

    Examples
    --------
    >>> import torch
    >>> layer = qbm.torch.Boltzmann(4, 3, sampler="sa")
    >>> layer.loss(torch.ones(5, 4)).backward()
    >>> layer.theta.grad.shape
    torch.Size([19])
    """

    is_centred: torch.Tensor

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
        chosen = resolve(sampler, problem.gamma).charged_to(self._account)
        # A device's name would give each estimator made from the layer a budget of its own.
        self._form, self._given = machine, chosen if chosen.abilities.cost else sampler
        self._objective = Generative(machine, chosen, self._data_phase)
        self._state = first_state(self._objective, stream(self._seed, "prepare"))
        self._rngs = {purpose: stream(self._seed, purpose) for purpose in ("training", "other")}
        self._gains = np.ones(graph.n_spins + graph.n_edges)
        self._gains[: machine.n_visible] = _VISIBLE_GAIN
        self.theta = torch.nn.Parameter(torch.empty(len(self._gains) + len(machine.noise)))
        self._inputs: Inputs | None = None
        self.centre = torch.nn.Parameter(torch.full((machine.n_visible,), 0.5), requires_grad=False)
        self.register_buffer("is_centred", torch.zeros(()))  # a float, as buffers may be averaged
        self._last_units = Units(graph, np.zeros(graph.n_spins), np.full(graph.n_spins, 0.5))
        self._write(machine)

    @property
    def _units(self) -> Units:
        """Kept while the centre stays, because their scales take a pass over all edges."""
        mid = np.zeros(self._form.graph.n_spins)
        mid[: self._form.n_visible] = 0.5 - _numpy(self.centre).astype(float)
        if not np.array_equal(mid, self._last_units.mid):
            self._last_units = replace(self._last_units, mid=mid)
        return self._last_units

    def _centre_on(self, spins: Array, machine: Machine) -> None:
        """Replicas share only their gradients, so all must take the same centre, or none."""
        totals = torch.from_numpy(np.append(spins.sum(axis=0, dtype=float), len(spins)))
        if _is_one_of_many():
            if _replicas() is None:
                return
            totals = totals.to(self.theta.device)
            torch.distributed.all_reduce(totals, group=_replicas())
        self.centre.data.copy_((1 + totals[:-1] / (totals[-1] + 2)) / 2)
        self.is_centred.data.fill_(1)
        self._write(machine)

    def _write(self, machine: Machine) -> None:
        biases = self._units.parameters(machine.problem)[0] / self._gains
        self.theta.data.copy_(torch.from_numpy(np.append(biases, np.log(machine.noise))))

    @property
    def machine(self) -> Machine:
        """The parameters in spins. Any past a device's limits or a noise's floor are put back."""
        biases, log_noise = np.split(_numpy(self.theta), [len(self._gains)])
        parameters, form = biases * self._gains, self._form
        if not np.isfinite(parameters.sum() + log_noise.sum()):
            raise DivergenceError(
                "A parameter of the layer is not finite. Lower the learning rate."
            )
        problem = self._units.problem(parameters[None], gamma=form.problem.gamma)
        noise = np.exp(log_noise, dtype=float)
        machine = replace(form, problem=problem, noise=np.maximum(noise, form.floors))
        if limits := self._objective.limits(self._state):
            machine = machine.clip_to_limits(limits)
        if limits or (noise < 0.999 * form.floors).any():
            self._write(machine)
        return machine

    def _spins(self, x: torch.Tensor) -> Array:
        n_visible = self._form.n_visible
        if not isinstance(x, torch.Tensor) or x.shape[-1:] != (n_visible,) or not x.numel():
            found = tuple(x.shape) if isinstance(x, torch.Tensor) else type(x).__name__
            raise InputError(f"x must be a tensor of rows of {n_visible:,} values, not {found}.")
        exact = x.dtype == torch.float64
        rows = _numpy(x).astype(
            float if exact else sampling_precision(self._form.graph), copy=False
        )
        spins = 2 * rows.reshape(-1, n_visible) - 1
        largest = np.abs(spins).max()
        if not largest <= 1:
            bounds = np.where(self._form.is_gaussian[:n_visible], 1e12, 1).astype(spins.dtype)
            if not (np.abs(spins) <= bounds + 1e-5).all():  # rounding may pass the ends
                raise InputError(f"x must lie in [0, 1], but runs from {x.min():g} to {x.max():g}.")
            spins = spins.clip(-bounds, bounds)
        return spins

    @property
    def _log_stretch(self) -> float:
        """The machine's density is that of 2 x - 1."""
        return len(self._form.noise) * np.log(2)

    @property
    def _is_learning(self) -> bool:
        return self.training and torch.is_grad_enabled()

    @property
    def _has_limits(self) -> bool:
        sampler, _ = self._objective.samplers()["model"]
        return sampler.abilities.is_device and not sampler.abilities.weighted

    def _clamped(self, x: torch.Tensor) -> tuple[Machine, FreeEnergies, dict[str, Sampling]]:
        rng = self._rngs["training" if self._is_learning else "other"]
        if not self.training:
            rng = copy.deepcopy(rng)
        if _is_one_of_many() and _replicas() is not None and self._has_limits:
            raise InputError(
                "Each process would cut the weights to its own calibration of the device, and the"
                " replicas would part. Use one process, or population=true, which needs no limits."
            )
        spins, machine = self._spins(x), self.machine
        if self._is_learning and self.theta.requires_grad and not self.is_centred:
            self._centre_on(spins, machine)
        samplings = self._objective.samplings(self._state, rng)
        return machine, self._objective.clamped(machine, spins, samplings), samplings

    def _keep(self, samplings: dict[str, Sampling]) -> None:
        """Validation must not move the population, but a calibration that was paid for stays."""
        newly_calibrated = self._account.qpu_calls and not self._objective.limits(self._state)
        if self._is_learning or newly_calibrated:
            self._state = states_of(samplings)

    @property
    def _source(self) -> str:
        """The samplers to which a state belongs."""
        used = self._objective.samplers().values()
        return "; ".join(f"{sampler.n_reads} reads of {sampler}" for sampler, _ in used)

    def _by_parameters(self, gradient: Gradient) -> Array:
        """Every value here is a difference of energies, so the offset has no part in it."""
        biases = self._units.gradient(gradient.fields[None], gradient.couplings[None], 0)[0]
        biases *= self._gains
        return np.append(biases, gradient.noise) if len(self._form.noise) else biases

    def loss(self, x: torch.Tensor) -> torch.Tensor:
        """A number with the gradient of the mean -ln P(x), by the parameters and by x.

        With the sampler "exact" it is that mean. Any other gives the gradient without ln Z, and the
        number is then only the data's mean energy less the model's: use `log_likelihood` to report.

        Parameters
        ----------
        x : (..., n_visible)
            A tensor of values in [0, 1].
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
                value = data.value.mean() - free.value - self._log_stretch
        self._keep(samplings)
        slopes = self._by_parameters(gradient)

        def pullback(weight: Array) -> tuple[Array, Array | None]:
            return weight * slopes, None if by_x is None else weight * by_x

        return _FromCore.apply(self.theta, self.centre, x, value, pullback)

    def free_energy(self, x: torch.Tensor) -> torch.Tensor:
        """F(x) = -ln sum_hidden exp(-E) for each row, with its gradient by the parameters and x.

        Parameters
        ----------
        x : (..., n_visible)
            A tensor of values in [0, 1].
        """
        with serial_blas():
            machine, data, samplings = self._clamped(x)
            value, graph = data.value.reshape(x.shape[:-1]), machine.graph
        self._keep(samplings)
        all_off = Gradient(-np.ones(graph.n_spins), np.ones(graph.n_edges))

        def pullback(weights: Array) -> tuple[Array, Array | None]:
            with serial_blas():
                gradient = data.grad(weights.ravel()) - weights.sum() * all_off
                by_x = 2 * data.grad_of_values(weights.ravel()) if x.requires_grad else None
            return self._by_parameters(gradient), by_x

        value = (
            value - machine.problem.energies(all_off.fields[None, None]).item() - self._log_stretch
        )
        return _FromCore.apply(self.theta, self.centre, x, value, pullback)

    forward = free_energy

    # Questions, which go to an estimator and never to the training sampler.

    def to_estimator(self, **params: Any) -> GenerativeEstimator:
        """A copy as an `RBM`, `DBM`, `QBM` or `BoltzmannMachine`.

        Parameters
        ----------
        params
            Further settings of the model.
        """
        model = self._estimator(**params)
        if self._inputs:
            model._inputs = replace(self._inputs, owner=type(model).__name__)
        return model

    def _estimator(self, **params: Any) -> GenerativeEstimator:
        chains = Sampling(state=unnest("model", self._state))
        settings = {"sampler": self._given, "random_state": self._seed} | params
        return from_machine(self.machine, chains, **settings)

    @classmethod
    def from_estimator(
        cls, model: Estimator, sampler: SamplerLike = None, random_state: RandomState = None
    ) -> Self:
        """The layer with a fitted model's machine and population.

        Parameters
        ----------
        model
            If it has categorical or Gaussian units, x is what its `encoding_.encode` gives.
        sampler, random_state
            By default the model's.
        """
        if not hasattr(type(model), "machine_"):
            raise InputError(f"A {type(model).__name__} holds no single Boltzmann machine.")
        machine, seed = model.machine_, model.seed_ if random_state is None else random_state
        layer = cls(1, 1, "exact", seed)
        layer._data_phase = getattr(model, "data_phase", "auto")
        if sampler is None:
            sampler = own if (own := model._sampler()).abilities.cost else model.sampler
        layer._take(machine, sampler)
        if isinstance(model, GenerativeEstimator) and machine.kinds:
            layer._inputs = model._inputs
        chains, (used, _) = population_in(model._model.chains), layer._objective.samplers()["model"]
        if chains and used.abilities.weighted and len(chains["chains"]) == used.n_reads:
            layer._state |= nest("model", chains)
        return layer

    def sample(self, n_samples: int = 1, random_state: RandomState = None, **options: Any) -> Any:
        """Rows like x, with no gradient.

        Parameters
        ----------
        n_samples, random_state, options
            As in `RBM.sample`.
        """
        seed = self._rngs["other"] if random_state is None else random_state
        model = self._estimator()
        rows = model.sample(n_samples, seed, **options)
        if model.encoding_:
            rows = model.encoding_.encode(pd.DataFrame(rows))
        return torch.as_tensor(rows).to(self.theta)

    def log_likelihood(self, x: torch.Tensor, **options: Any) -> Estimate:
        """The mean ln P(x), with its error and method.

        Parameters
        ----------
        x : (..., n_visible)
            A tensor of values in [0, 1].
        options
            As in `RBM.log_likelihood`.
        """
        model, rows = self._estimator(), (self._spins(x) + 1) / 2
        if model.encoding_:
            rows = model.encoding_.decode(rows.astype(float)).to_numpy(float)
        found = model.log_likelihood(rows, **options)
        return replace(found, value=found.value + self._log_stretch)

    def to_bqm(self, vartype: Any = "BINARY") -> dimod.BQM:
        """The energy as a dimod model.

        Parameters
        ----------
        vartype : "BINARY" or "SPIN"
            Both give each state the same energy.
        """
        return self.to_estimator().to_bqm(vartype)

    @property
    def diagnostics(self) -> dict[str, Any]:
        """What gives the statistics, that sampler's present figures, and any QPU time spent."""
        spent = self._account.totals if self._account.qpu_calls else {}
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
            "rngs": json.dumps({name: rng.bit_generator.state for name, rng in self._rngs.items()}),
            "account": self._account.to_settings(),
            "architecture": self._architecture,
        }  # fmt: skip

    @property
    def _architecture(self) -> str:
        """What gives the parameters their meaning. Their number alone does not tell."""
        form = self._form
        checksum = zlib.crc32(form.graph.edges.astype("<i8").tobytes())
        return (
            f"{form.n_visible} visible units of {form.graph.n_spins}, gamma"
            f" {float(form.problem.gamma)} and edges with the checksum {checksum:08x}"
            + (f", of the kinds {form.kinds.codes.tolist()}" if form.kinds else "")
        )

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, *others: Any, **options: Any
    ) -> None:
        """Comes before anything is copied, so a state that is refused leaves the layer as it is."""
        extra = state_dict.get(prefix + "_extra_state", {})
        if extra.get("architecture", self._architecture) != self._architecture:
            raise InputError(
                f"The state is of another architecture: it has {extra['architecture']}, and this"
                f" layer {self._architecture}. Give the layer the same n_hidden and gamma."
            )
        if "centre" in extra:  # where qbm 0.5 kept it, with None for a layer not yet centred
            is_centred = extra["centre"] is not None
            centre = extra["centre"] if is_centred else torch.full_like(self.centre, 0.5)
            state_dict[prefix + "centre"] = centre
            state_dict[prefix + "is_centred"] = torch.tensor(float(is_centred))
        super()._load_from_state_dict(state_dict, prefix, *others, **options)

    def set_extra_state(self, state: dict[str, Any]) -> None:
        """Another kind of sampler starts afresh, since the chains and calibration are not its."""
        self._seed = int(state["seed"])
        for name, position in json.loads(state["rngs"]).items():
            self._rngs[name].bit_generator.state = position
        if state["account"]["qpu_calls"] > self._account.qpu_calls:  # going back refunds nothing
            vars(self._account).update(state["account"])
        if state["source"] == self._source:
            self._state = {
                name: np.array(value) if isinstance(value, str) else value.cpu().numpy().copy()
                for name, value in state["samplers"].items()
            }

    def extra_repr(self) -> str:
        n_visible, n_hidden = self._form.n_visible, self._form.graph.n_spins - self._form.n_visible
        return f"{n_visible=}, {n_hidden=}, statistics from {source_of(self._objective)}"
