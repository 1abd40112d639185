"""For speed.py: other packages' RBMs, each in the loop of its own examples, without its logging.

A trainer takes batches of rows. After each update it yields a call that gives its weights in 0/1
units, as (n_hidden, n_visible), and its visible and hidden biases.
"""

from importlib import metadata
from types import SimpleNamespace

import numpy as np
from sklearn.neural_network import BernoulliRBM


def scikit_learn(rows, batches, n_hidden, rate, n_chains, n_sweeps):
    rbm = BernoulliRBM(n_hidden, learning_rate=rate, batch_size=n_chains, random_state=0)
    rbm.partial_fit(next(batches))
    for batch in batches:
        rbm._fit(batch, rbm.random_state_)  # as `fit` does; `partial_fit` would check each batch
        yield lambda: (rbm.components_, rbm.intercept_visible_, rbm.intercept_hidden_)


def one_thread_of_torch():
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(0)
    return torch


def rbms(rows, batches, n_hidden, rate, n_chains, n_sweeps):
    from rbms.bernoulli_bernoulli.classes import BBRBM
    from rbms.training.pcd import fit_batch_pcd

    torch = one_thread_of_torch()
    rbm = BBRBM.init_parameters(n_hidden, SimpleNamespace(data=rows), "cpu", torch.float32)
    for parameter in rbm.parameters():
        parameter.grad = torch.zeros_like(parameter)
    optimiser = torch.optim.SGD(rbm.parameters(), rate, maximize=True)
    chains = rbm.init_chains(n_chains)
    for batch in map(torch.from_numpy, batches):
        with torch.no_grad():
            chains, _ = fit_batch_pcd((batch, torch.ones(len(batch))), chains, rbm, n_sweeps, 1.0)
            optimiser.step()
        yield lambda: (rbm.weight_matrix.T.numpy(), rbm.vbias.numpy(), rbm.hbias.numpy())


def plugin(rows, batches, n_hidden, rate, n_chains, n_sweeps):
    """With its own persistent block sampler, which is far quicker than its way through neal."""
    from dwave.plugins.torch.models import GraphRestrictedBoltzmannMachine
    from dwave.plugins.torch.samplers.bipartite_sampler import BipartiteGibbsSampler

    torch, n = one_thread_of_torch(), rows.shape[1]
    hidden = range(n, n + n_hidden)
    edges = [(i, j) for j in hidden for i in range(n)]
    machine = GraphRestrictedBoltzmannMachine(range(n + n_hidden), edges, hidden)
    machine.quadratic.data.normal_(0, 0.01)
    machine.linear.data[:n] = torch.from_numpy(-np.arctanh(0.99 * (2 * rows.mean(axis=0) - 1)))
    sampler = BipartiteGibbsSampler(machine, n_chains, [1.0] * n_sweeps, seed=0)
    optimiser = torch.optim.Adam(machine.parameters(), rate)

    def in_bits():
        fields, couplings = (p.detach().numpy() for p in (machine.linear, machine.quadratic))
        couplings = couplings.reshape(n_hidden, n)
        biases = 2 * (np.append(couplings.sum(axis=0), couplings.sum(axis=1)) - fields)
        return -4 * couplings, biases[:n], biases[n:]

    for batch in map(torch.from_numpy, batches):
        optimiser.zero_grad()
        machine.quasi_objective(2 * batch - 1, sampler.sample(), kind="exact-disc").backward()
        optimiser.step()
        yield in_bits


# By distribution: the trainer, and its grid of a rate, the rows and chains of a batch, and sweeps.
TRAINERS = {
    "scikit-learn": (scikit_learn, [(r, n, 1) for r in (0.01, 0.05, 0.2) for n in (10, 100)]),
    "rbms": (rbms, [(r, 100, k) for r in (0.1, 0.3, 1.0) for k in (1, 5)]),
    "dwave-pytorch-plugin": (plugin, [(r, 100, k) for r in (5e-4, 0.002, 0.01) for k in (1, 5)]),
}


def installed():
    return [name for name in TRAINERS if any(metadata.distributions(name=name))]
