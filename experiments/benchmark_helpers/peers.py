"""For speed.py: its problems, and each sampler called as its own users would call it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import dimod
import networkx as nx
import numpy as np
import openjij
from dwave.graphs import pegasus_graph
from dwave.samplers import PathIntegralAnnealingSampler, SimulatedAnnealingSampler
from scipy.special import expit
from sklearn.neural_network import BernoulliRBM

import qbm
from qbm.ising import Problem, SparseGraph

PEERS = ("neal", "OpenJij", "NumPy Gibbs", "BernoulliRBM")


def rbm(sizes, rng, spread, vartype="BINARY"):
    matrix = np.zeros((sum(sizes),) * 2)
    matrix[: sizes[0], sizes[0] :] = rng.normal(0, spread, sizes)
    return [dimod.BQM(np.zeros(len(matrix)), matrix, 0, vartype)]


def pegasus(size, rng):
    """A size of 0 is 24 neighbouring qubits."""
    graph = pegasus_graph(size or 3)
    graph = graph if size else graph.subgraph(list(nx.bfs_tree(graph, 30))[:24])
    edges = np.array(nx.convert_node_labels_to_integers(graph).edges)
    return [
        dimod.BQM.from_numpy_vectors(
            np.zeros(len(graph)), (*edges.T, rng.normal(0, 0.3, len(edges))), 0, "SPIN"
        )
    ]


def clamped(batch, rng):
    """The 8+8 hidden units of a DBM, under `batch` different rows."""
    vectors = rbm((8, 8), rng, 0.5, "SPIN")[0].to_numpy_vectors().quadratic
    return [
        dimod.BQM.from_numpy_vectors(rng.normal(size=16), vectors, 0, "SPIN") for _ in range(batch)
    ]


# The maker, its size, a size that can be enumerated, reads and sweeps.
CASES = {
    "RBM 32x32": (lambda sizes, rng: rbm(sizes, rng, 0.5), (32, 32), (32, 20), 512, 300),
    "RBM 784x500": (lambda sizes, rng: rbm(sizes, rng, 0.1), (784, 500), (200, 20), 128, 100),
    "Pegasus P8": (pegasus, 8, 0, 256, 300),
    "Pegasus P8, one read": (pegasus, 8, 0, 1, 20_000),
    "RBM 32x32, one read": (lambda n, rng: rbm(n, rng, 0.5), (32, 32), (32, 20), 1, 100_000),
    "1,000 clamped": (clamped, 1000, 20, 32, 50),
}


def as_problem(models, beta=1.0, gamma=0.0):
    vectors = [model.change_vartype("SPIN", inplace=False).to_numpy_vectors() for model in models]
    fields, (heads, tails, couplings) = (
        np.array([v.linear_biases for v in vectors]),
        vectors[0].quadratic,
    )
    graph = SparseGraph(fields.shape[1], np.column_stack([heads, tails]))
    return Problem(graph, fields, couplings[None], np.zeros(len(models)), beta, gamma)


def in_order(answer):
    return answer.record.sample[:, np.argsort(list(answer.variables))]


def reader(source, models, n_reads, n_sweeps, n_threads):
    """A call that gives each model's reads."""
    effort = {"num_reads": n_reads, "num_sweeps": n_sweeps}
    if source == "neal":
        shares = [(model, n_reads // n_threads) for model in models for _ in range(n_threads)]
        shares = shares if len(models) == 1 else [(model, n_reads) for model in models]

        def call():
            def one(share):
                return in_order(
                    SimulatedAnnealingSampler().sample(
                        share[0], num_reads=share[1], num_sweeps=n_sweeps, beta_range=(0.1, 1)
                    )
                )

            with ThreadPoolExecutor(n_threads) as pool:
                return np.concatenate(list(pool.map(one, shares))).reshape(
                    len(models), -1, models[0].num_variables
                )

        return call
    if source == "OpenJij":
        return lambda: [
            in_order(openjij.SASampler().sample(m, beta_min=0.1, beta_max=1, **effort))
            for m in models
        ]
    if source in PEERS:
        return block_gibbs(models[0], n_reads, n_sweeps, source == "BernoulliRBM")
    sampler = qbm.samplers.resolve(source)
    if len(models) == 1:
        return lambda: [
            in_order(
                qbm.samplers.as_dimod(sampler).sample(models[0], num_threads=n_threads, **effort)
            )
        ]
    batch = replace(
        as_problem(models),
        graph=qbm.ising.LayeredGraph((8, 8)),
        couplings=weights_of(models[0]).reshape(1, -1),
    )
    sampler = replace(sampler, n_reads=n_reads, n_sweeps=n_sweeps, n_threads=n_threads)
    return lambda: sampler.draw(batch, np.random.default_rng()).spins


def weights_of(model):
    heads, tails, values = model.to_numpy_vectors(sort_indices=True).quadratic
    return values.reshape(np.minimum(heads, tails).max() + 1, -1)


def block_gibbs(model, n_reads, n_sweeps, scikit):
    """Both start from a matrix, and so pay for no conversion. BernoulliRBM cannot anneal."""
    weights, rng, peer = (
        -weights_of(model).astype(np.float32),
        np.random.default_rng(0),
        BernoulliRBM(random_state=0),
    )
    peer.components_, (peer.intercept_visible_, peer.intercept_hidden_) = (
        weights.T,
        (np.zeros(n, "f") for n in weights.shape),
    )

    def draw(odds):
        return (rng.random(odds.shape, np.float32) < expit(odds)).astype(np.float32)

    def call():
        visible = draw(np.zeros((n_reads, len(weights)), np.float32))
        for beta in np.geomspace(0.1, 1, n_sweeps).tolist():
            visible = (
                peer.gibbs(visible)
                if scikit
                else draw(beta * (draw(beta * (visible @ weights)) @ weights.T))
            )
        return [np.hstack([visible, draw(visible @ weights)])]

    return call


def moment_error(models, reads, beta=1.0, gamma=0.0):
    """Over all <s_i> and <s_i s_j>, beside the error that independent exact reads would have."""
    errors, variances = [], []
    for model, values in zip(models, reads, strict=True):
        problem, spins = as_problem([model], beta, gamma), np.where(values > 0, 1, -1)
        exact = np.concatenate(
            qbm.samplers.Exact().read(problem, {}, np.random.default_rng())[0].moments(np.ones(1)),
            axis=None,
        )
        errors.append(
            np.hstack([spins, spins[:, problem.graph.edges].prod(axis=2)]).mean(axis=0) - exact
        )
        variances.append((1 - exact**2) / len(spins))
    return {
        "moment_error": np.sqrt(np.mean(np.square(errors))),
        "sampling_noise": np.sqrt(np.mean(variances)),
    }


def ramp(n_sweeps):
    """The schedule of `sqa`, so that the peers get the same help: beta from 0.4 to 2."""
    return 2 * np.minimum(1, 0.2 + 1.2 * np.arange(1, n_sweeps + 1) / n_sweeps)


def path_integral(bqm, n_reads, n_sweeps):
    fields = {"Hp_field": ramp(n_sweeps), "Hd_field": np.full(n_sweeps, 2.0)}
    return in_order(
        PathIntegralAnnealingSampler().sample(
            bqm, num_reads=n_reads, beta_schedule_type="custom", **fields
        )
    )


def jij_quantum(bqm, n_reads, n_sweeps):
    """Its weight is exp(-beta (s E - (1 - s) gamma X)), and its own readout is the lowest slice."""
    schedule = [[beta / 4, 1] for beta in ramp(n_sweeps)]
    answer = openjij.SQASampler().sample(
        bqm, beta=4, gamma=1, trotter=16, schedule=schedule, num_reads=n_reads
    )
    return np.array([system["trotter_state"][0] for system in answer.info["system"]])[
        :, np.argsort(list(answer.variables))
    ]


def ours_quantum(bqm, n_reads, n_sweeps):
    sampler = qbm.samplers.as_dimod("sqa:n_slices=16,n_threads=1")
    return in_order(
        sampler.sample(bqm, beta=2.0, gamma=1.0, num_reads=n_reads, num_sweeps=n_sweeps)
    )


QUANTUM = {
    "sqa": ours_quantum,
    "PathIntegralAnnealingSampler": path_integral,
    "OpenJij SQA": jij_quantum,
}
