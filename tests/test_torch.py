"""The PyTorch layer, against autograd through a plain enumeration."""

import io
import subprocess
import sys

import numpy as np
import pytest

import qbm
from tests.reference import all_rows

torch = pytest.importorskip("torch")
from qbm.torch import Boltzmann  # noqa: E402

BARS = torch.tensor(qbm.data.bars_and_stripes(), dtype=torch.float32)


def strong_layer(n_hidden, **settings):
    layer = Boltzmann(4, n_hidden, **{"sampler": "exact", "random_state": 0} | settings).double()
    torch.manual_seed(1)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=2.0)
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
    (free, log_z), wrt = enumerated(layer, x), [x, *layer.parameters()]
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
    assert layer.to_bqm().is_almost_equal(before) and layer.centre == pytest.approx(1 / 3)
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
