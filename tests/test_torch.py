"""The PyTorch layer, against autograd through a plain enumeration."""

import copy
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import qbm
from tests import mixed
from tests.reference import all_rows

torch = pytest.importorskip("torch")
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn  # noqa: E402

from qbm.torch import Boltzmann  # noqa: E402

BARS = torch.tensor(qbm.data.bars_and_stripes(), dtype=torch.float32)


def strong_layer(n_hidden, **settings):
    layer = Boltzmann(4, n_hidden, **{"sampler": "exact", "random_state": 0} | settings).double()
    torch.manual_seed(1)
    torch.nn.init.normal_(layer.theta, std=2.0)
    return layer


def enumerated(layer, x):
    """F(x) and ln Z, written with nothing but PyTorch."""
    n, (i, j) = layer.machine.graph.n_spins, layer.machine.graph.edges.T
    layer.loss(x)
    centre = torch.tensor([*layer.centre, *[0.5] * (n - 4)], dtype=torch.float64)
    biases = torch.cat([4 * layer.theta[:4], layer.theta[4:n]])

    def energy(units):
        u = torch.cat([units, torch.zeros_like(units[..., :1, :])], dim=-2) - centre
        energies = -u @ biases - (u[..., i] * u[..., j]) @ layer.theta[n:]
        return energies[..., :-1] - energies[..., -1:]

    hidden = torch.tensor(all_rows(n - 4) if n > 4 else np.zeros((1, 0))).double()
    both = x[:, None].expand(-1, len(hidden), -1), hidden.expand(len(x), -1, -1)
    free = -torch.logsumexp(-energy(torch.cat(both, dim=2)), dim=1)
    return free, torch.logsumexp(-energy(torch.tensor(all_rows(n)).double()), dim=0)


def gap(first, second, wrt):
    pairs = zip(
        *(torch.autograd.grad(y, wrt, retain_graph=True) for y in (first, second)), strict=True
    )
    return max((a - b).abs().max().item() for a, b in pairs)


def trained(layer, n_updates, rows=BARS):
    optimiser = torch.optim.Adam(layer.parameters(), lr=0.01)
    for _ in range(n_updates):
        optimiser.zero_grad()
        layer.loss(rows).backward()
        optimiser.step()
    return layer


@pytest.mark.parametrize("n_hidden", [3, (3, 2), 0])
def test_values_and_gradients_equal_autograd(n_hidden):
    layer, x = strong_layer(n_hidden), torch.rand(5, 4, dtype=torch.float64, requires_grad=True)
    (free, log_z), wrt = enumerated(layer, x), [x, layer.theta]
    assert layer.loss(x).item() == pytest.approx((free.mean() + log_z).item(), abs=1e-9)
    assert gap(3 * layer.loss(x), 3 * (free.mean() + log_z), wrt) < 1e-6
    assert torch.allclose(layer(x), free)
    assert gap(layer.free_energy(x).sin().sum(), free.sin().sum(), wrt) < 1e-6
    assert gap(layer.loss(x), free.mean(), wrt) > 0.1


def test_the_sampled_gradient_is_right_on_average():
    layer, x = strong_layer(3, sampler="sa"), torch.tensor(all_rows(4)[::3]).double()
    free, log_z = enumerated(layer, x)
    (exact,) = torch.autograd.grad(free.mean() + log_z, layer.theta)
    found = torch.stack([torch.autograd.grad(layer.loss(x), layer.theta)[0] for _ in range(200)])
    stderr = found.std(dim=0) / 200**0.5
    assert ((found.mean(dim=0) - exact).abs() < 4.5 * stderr).all()
    assert ((found.mean(dim=0) - 0.9 * exact).abs() > 4.5 * stderr).any()


def test_centring_keeps_the_distribution_and_lets_sparse_data_train():
    layer, x = strong_layer(3), torch.eye(4).double()
    before = layer.to_bqm()
    layer.loss(x)
    assert layer.to_bqm().is_almost_equal(before)
    assert layer.centre.numpy() == pytest.approx(1 / 3)
    digits = torch.tensor(qbm.data.load("digits").train[:300])
    assert trained(Boltzmann(64, 16, "sa", 0), 600, digits).log_likelihood(digits).value > -18.5


def test_adam_learns_bars_and_stripes():
    layer = trained(Boltzmann(16, 16, sampler="sa", random_state=0), 2000)
    assert layer.log_likelihood(BARS).value > -3.6
    draws = layer.sample(300)
    assert (draws[:, None] == BARS).all(dim=2).any(dim=1).float().mean() > 0.8
    assert not torch.equal(draws, layer.sample(300))


@pytest.mark.parametrize("sampler", ["sa", "gibbs", "cd", "neal", "virtual-qpu:size=4"])
def test_a_stored_layer_goes_on_bit_for_bit_whatever_validation_did(sampler):
    first, file = trained(Boltzmann(16, 4, sampler, 0), 4), io.BytesIO()
    torch.save(first.state_dict(), file)
    second = Boltzmann(16, 4, sampler, 99)
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    with torch.no_grad():
        second.loss(BARS), second.sample(2)
    assert torch.equal(trained(first, 3).theta, trained(second, 3).theta)


def test_averages_made_before_training_score_as_the_layer_does():
    digits = torch.tensor(qbm.data.load("digits").train[:300])
    layer, target = Boltzmann(64, 16, "sa", 0), Boltzmann(64, 16, "sa", 1)
    averages = [
        AveragedModel(layer, multi_avg_fn=get_ema_multi_avg_fn(0.95), use_buffers=use_buffers)
        for use_buffers in (False, True)
    ]
    for average in averages:  # so that each begins with the centre unset
        average.update_parameters(layer)
    optimiser = torch.optim.Adam(layer.parameters(), lr=0.01)
    for _ in range(600):
        optimiser.zero_grad()
        layer.loss(digits).backward()
        optimiser.step()
        for average in averages:
            average.update_parameters(layer)
        for slow, fast in zip(target.parameters(), layer.parameters(), strict=True):
            slow.data.lerp_(fast.data, 0.05)
    score = layer.log_likelihood(digits).value
    assert score > -18.5
    for other in (target, *(average.module for average in averages)):
        assert other.log_likelihood(digits).value == pytest.approx(score, abs=0.2)


def test_the_parameters_alone_give_the_distribution():
    x = torch.eye(16)
    layer, other = trained(Boltzmann(16, 4, "exact", 0), 50, x), Boltzmann(16, 4, "exact", 1)
    trained(other, 1, 1 - x)
    vector = torch.nn.utils.parameters_to_vector(layer.parameters())
    torch.nn.utils.vector_to_parameters(vector, other.parameters())
    assert other.to_bqm() == layer.to_bqm()


@pytest.mark.parametrize("n_updates", [0, 3])
@pytest.mark.parametrize("n_hidden", [4, (12, 12)])
def test_eval_mode_changes_nothing_and_still_gives_gradients(n_hidden, n_updates):
    layer, x = trained(Boltzmann(16, n_hidden, "gibbs", 0), n_updates), torch.eye(16)
    before = copy.deepcopy(layer)
    layer.eval().zero_grad()
    (layer(x).mean() + layer.loss(x)).backward()
    assert layer.theta.grad.any()
    assert layer.get_extra_state()["rngs"] == before.get_extra_state()["rngs"]
    assert torch.equal(layer.centre, before.centre)
    assert torch.equal(trained(layer.train(), 3).theta, trained(before, 3).theta)


@pytest.mark.parametrize(
    ("saved", "other"),
    [
        ({"n_hidden": 6}, {"n_hidden": (4, 2)}),
        ({"n_hidden": 2, "gamma": 2}, {"n_hidden": 2}),
        ({"n_hidden": 2}, {"n_hidden": 3}),
    ],
)
def test_a_state_of_another_architecture_is_refused_and_leaves_no_trace(saved, other):
    source, network = (
        torch.nn.Sequential(Boltzmann(4, sampler="exact", **settings))
        for settings in (saved, other)
    )
    before = network[0].theta.clone()
    with pytest.raises(qbm.InputError, match="another architecture"):
        network.load_state_dict(source.state_dict())
    assert torch.equal(network[0].theta, before)


@pytest.mark.parametrize("name", ["untrained", "trained"])
def test_a_state_of_release_0_5_is_the_same_model_and_trains_on(name):
    saved = torch.load(Path(__file__).parent / "fixtures/torch-0.5/states.pt")[name]
    layer, x = Boltzmann(4, 3, "gibbs:n_reads=8", 5), torch.eye(4)
    trained(layer, 2, 1 - x).load_state_dict(saved["layer"])
    assert layer.log_likelihood(x).value == pytest.approx(saved["log_likelihood"], abs=1e-6)
    assert torch.allclose(layer.eval()(x), saved["free_energies"], atol=1e-6)
    torch.optim.Adam([layer.theta]).load_state_dict(saved["optimiser"])
    trained(layer.train(), 1, 1 - x)
    assert layer.centre.numpy() == pytest.approx(1 / 3 if name == "trained" else 2 / 3)


REPLICA = """
import datetime, sys, torch, qbm
# PyTorch would import this later, and its default arguments would then hold the process group for
# good. The group's threads would outlive the interpreter, which now and then aborts the process.
import torch.distributed.nn
from qbm.torch import Boltzmann
from torch.nn.parallel import DistributedDataParallel

class Loss(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer.loss(x)

rank, folder = int(sys.argv[1]), sys.argv[2]
torch.distributed.init_process_group(
    "gloo", f"file://{folder}/store", datetime.timedelta(seconds=120), 2, rank
)
x = torch.eye(4) if rank else torch.tensor([[1.0, 0, 0, 0]] * 2)

def train(layer):
    model = DistributedDataParallel(Loss(layer))
    if rank:  # one process alone must neither wait for the other nor take a centre
        layer.loss(x)
    optimiser = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(40):
        optimiser.zero_grad()
        model(x).backward()
        optimiser.step()
    return layer.state_dict()

torch.save(train(Boltzmann(4, 3, "gibbs", rank).requires_grad_()), f"{folder}/{rank}.pt")
proposed = train(Boltzmann(4, 3, "virtual-qpu:size=2,population=true", rank))
torch.save(proposed["theta"], f"{folder}/theta{rank}.pt")
try:
    train(Boltzmann(4, 3, "virtual-qpu:size=2", rank))
except qbm.InputError as error:
    print(error)
torch.distributed.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="names the loopback interface")
def test_two_data_parallel_processes_end_with_one_model(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    commands = [[sys.executable, "-c", REPLICA, rank, tmp_path] for rank in "01"]
    processes = [subprocess.Popen(words, stdout=subprocess.PIPE, text=True) for words in commands]
    outputs = [process.communicate()[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0]
    assert all("replicas would part" in output for output in outputs)
    first, second = (Boltzmann(4, 3, "gibbs") for _ in range(2))
    first.load_state_dict(torch.load(tmp_path / "0.pt"))
    second.load_state_dict(torch.load(tmp_path / "1.pt"))
    assert first.to_bqm() == second.to_bqm()
    assert torch.equal(torch.load(tmp_path / "theta0.pt"), torch.load(tmp_path / "theta1.pt"))
    assert first.centre.tolist() == [4 / 8, 2 / 8, 2 / 8, 2 / 8]  # all six rows, and two of 1/2
    assert first.log_likelihood(torch.eye(4)).value > -2.5 > -4 * np.log(2)


def test_a_device_limits_the_weights_and_the_time():
    layer = Boltzmann(16, 4, "virtual-qpu:size=4,budget=0.5", 0)
    trained(layer, 1).theta.data.fill_(50.0)
    assert trained(layer, 1).theta[20:].abs().max() < 10
    with pytest.raises(qbm.BudgetError):
        trained(layer, 100)
    assert 0.4 < layer.diagnostics["qpu_seconds"] <= 0.5
    assert "simulated" in layer.diagnostics["statistics"]


@pytest.mark.parametrize(
    "model", [qbm.RBM(3), qbm.DBM((3, 2)), qbm.QBM(2, 0.5), qbm.BoltzmannMachine()], ids=repr
)
def test_estimators_go_there_and_back(model):
    rows = qbm.data.bars_and_stripes(2)
    model.set_params(sampler="exact", n_updates=60, random_state=0).fit(rows)
    layer = Boltzmann.from_estimator(model)
    back = layer.to_estimator()
    assert type(back) is type(model)
    assert back.score_samples(rows) == pytest.approx(model.score_samples(rows), abs=1e-5)
    assert layer.to_bqm("SPIN").is_almost_equal(model.to_bqm("SPIN"), places=4)
    assert np.isfinite(back.partial_fit(rows).score(rows))


@pytest.mark.parametrize(
    ("x", "cause"), [(2 * BARS, r"\[0, 1\]"), (BARS[:, :3], "16 values"), (BARS / 0, r"\[0, 1\]")]
)
def test_bad_input_names_its_cause(x, cause):
    with pytest.raises(qbm.InputError, match=cause):
        Boltzmann(16, 2, "exact").loss(x)


def test_nothing_else_imports_it():
    code = "import sys, qbm; from qbm import *; import qbm.cli.main; exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("kind", ["rbm", "dbm"])
def test_a_layer_of_mixed_units(kind):
    model, table = mixed.trained(kind), mixed.wards(40, seed=1)
    layer = qbm.torch.Boltzmann.from_estimator(model, "exact").double()
    x = torch.tensor(model.encoding_.encode(table), requires_grad=True)
    assert layer.to_estimator().score(table) == pytest.approx(model.score(table), abs=1e-4)
    spreads = [column.facts["spread"] for column in model.encoding_.columns[:4]]
    in_units_of_x = model.score(table) + np.log(2 * np.array(spreads)).sum()
    assert layer.log_likelihood(x).value == pytest.approx(in_units_of_x, abs=1e-4)

    loss = layer.loss(x)
    loss.backward()
    assert -loss.item() == pytest.approx(in_units_of_x, abs=1e-4)
    way = torch.randn(layer.theta.shape, generator=torch.Generator().manual_seed(0)).double()
    with torch.no_grad():
        layer.theta += 1e-7 * way
        slope = (layer.loss(x) - loss) / 1e-7
    assert slope.item() == pytest.approx((layer.theta.grad @ way).item(), rel=1e-3)
    drawn = model.encoding_.decode(layer.sample(4000, random_state=0).numpy())
    assert mixed.shares(drawn) == pytest.approx([0.7, 0.25, 0.05], abs=0.04)
