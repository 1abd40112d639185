"""A discrete variational autoencoder, with a Boltzmann machine as its prior. See docs/dvae.md.

Beside it stands the same network with independent latent units. This needs the extra `torch`.
"""

from dataclasses import dataclass

import pandas as pd
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

import qbm
from qbm import plots
from qbm.study import Output, Study, Trial, interval
from qbm.torch import Boltzmann

PRIORS = ("Boltzmann", "independent")


@dataclass(frozen=True)
class Settings:
    data: str = "mnist"
    sampler: str = "sa"
    seed: int = 0
    n_seeds: int = 3
    n_latent: int = 32
    n_hidden: int = 16  # of the prior
    width: int = 256
    n_updates: int = 10_000
    learning_rate: float = 0.002
    prior_rate: float = 0.01


PRESETS = {
    "quick": {"data": "digits", "n_latent": 16, "width": 64, "n_updates": 1000},
    "paper": {"n_latent": 200, "n_hidden": 100, "n_updates": 100_000, "n_seeds": 5},
}


class Independent(nn.Module):
    """The control, with the methods of `Boltzmann` that are used here."""

    def __init__(self, n_latent):
        super().__init__()
        self.logits = nn.Parameter(torch.zeros(n_latent))

    def loss(self, z):
        return (nn.functional.softplus(self.logits) - z * self.logits).sum(dim=1).mean()

    def log_likelihood(self, z):
        return qbm.Estimate(-self.loss(z).item(), 0.0, "exact")

    def sample(self, n_samples):
        return torch.bernoulli(self.logits.sigmoid().expand(n_samples, -1))


def network(n_inputs, width, n_outputs):
    return nn.Sequential(nn.Linear(n_inputs, width), nn.ReLU(), nn.Linear(width, n_outputs))


def encode_and_decode(encoder, decoder, x):
    """Bits z ~ q(z | x), the mean of ln P(x | z), and the mean entropy of q.

    The bits are exact draws. Their gradient is that of the sigmoid of the same noisy logits.
    """
    logits = encoder(x)
    soft = torch.sigmoid(logits + torch.rand_like(logits).logit(eps=1e-6))
    z = soft.round().detach() + (soft - soft.detach())
    entropy = cross_entropy(logits, logits.sigmoid(), reduction="sum")
    return z, -cross_entropy(decoder(z), x, reduction="sum") / len(x), entropy / len(x)


def train(
    prior, data, sampler, seed, n_latent, n_hidden, width, n_updates, learning_rate, prior_rate
):
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    images = qbm.data.load(data)
    rows, test = (torch.tensor(part, dtype=torch.float32) for part in (images.train, images.test))
    # A prior that learns would follow a unit that drifts to a constant, and never call it back.
    encoder = network(rows.shape[1], width, n_latent).append(nn.BatchNorm1d(n_latent))
    nn.init.constant_(encoder[-1].weight, 4.0)
    decoder = network(n_latent, width, rows.shape[1])
    prior = (
        Boltzmann(n_latent, n_hidden, sampler, random_state=seed)
        if prior == "Boltzmann"
        else Independent(n_latent)
    )
    networks = {"params": [*encoder.parameters(), *decoder.parameters()], "lr": learning_rate}
    optimiser = torch.optim.Adam([networks, {"params": prior.parameters(), "lr": prior_rate}])
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, n_updates)
    curve = []
    for update in range(1, n_updates + 1):
        z, fit, entropy = encode_and_decode(
            encoder, decoder, rows[torch.randint(len(rows), (128,))]
        )
        optimiser.zero_grad()
        (prior.loss(z) - entropy - fit).backward()
        optimiser.step()
        schedule.step()
        if update * 10 // n_updates > (update - 1) * 10 // n_updates:
            with torch.no_grad():
                z, fit, entropy = encode_and_decode(encoder.eval(), decoder, test)
                encoder.train()
                log_prior = prior.log_likelihood(z)
            curve.append(
                {"update": update, "bound": (fit + entropy).item() + log_prior.value}
                | {"log_prior": log_prior.value, "method": log_prior.method}
                | {"converged": log_prior.converged}
            )
    with torch.no_grad():
        return Output(curve, {"samples": decoder(prior.sample(36)).sigmoid().numpy()})


def grid(s):
    shared = {name: value for name, value in vars(s).items() if name not in ("seed", "n_seeds")}
    for seed in range(s.seed, s.seed + s.n_seeds):
        for prior in PRIORS:
            yield Trial(train, s.n_updates * s.width * 2e-5, prior=prior, seed=seed, **shared)


def report(settings, results):
    table, shape = results["train"], qbm.data.load(settings.data).image_shape
    figure, axes = plots.figure(1, 3, size=(3.6, 3.4))
    plots.band(axes[0], table, "update", "bound", "prior")
    axes[0].set(ylabel="lower bound on the test log-likelihood")
    axes[0].legend(title="prior")
    for panel, prior in zip(axes[1:], PRIORS, strict=True):
        (trial,) = results.where("train", prior=prior, seed=settings.seed)
        plots.images(panel, trial.arrays["samples"], shape, f"drawn from the {prior} prior")
    yield "bound", figure
    last = table[table["update"] == settings.n_updates]
    final = last.pivot(index="seed", columns="prior", values="bound")
    final["difference"] = final["Boltzmann"] - final["independent"]
    yield "summary", pd.DataFrame([{"bound": name} | interval(final[name]) for name in final])


if __name__ == "__main__":
    Study("dvae", Settings, grid, report, PRESETS).main()
