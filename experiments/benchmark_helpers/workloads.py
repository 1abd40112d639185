"""For breadth.py: what users call, each at a usual size and at ten times that.

A workload takes its size and a generator, prepares its input, and returns our call. It may return
a second one: a peer or plain NumPy at the same job. A command is returned as its words.
"""

import contextlib
from importlib.util import find_spec

import dimod
import networkx as nx
import numpy as np
import pandas as pd
from dwave.graphs import pegasus_graph
from dwave.samplers import SimulatedAnnealingSampler
from scipy.special import expit, logsumexp, softmax
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.neural_network import BernoulliRBM, MLPClassifier

import qbm

WORKLOADS = {}
SHORT = {"sampler": "sa", "n_updates": 200, "weight_decay": 1e-4, "random_state": 0}


def workload(name, size, unit, reference=""):
    def register(prepare):
        WORKLOADS[name] = prepare, size, unit, reference
        return prepare

    return register


# Inputs.


def clusters(n_rows, width, rng, n_classes=6):
    """Bits around centres of unequal weight, and each row's centre."""
    labels = np.resize(np.repeat(np.arange(n_classes), np.arange(n_classes) % 3 + 1), n_rows)
    centres = rng.random((n_classes, width)) < 0.3
    flips = rng.integers(10, size=(n_rows, width), dtype=np.uint8) == 0
    return (centres[labels] ^ flips).view(np.uint8), labels


def table(n_rows, rng):
    kind = rng.integers(3, size=n_rows)
    numbers = rng.normal(size=(n_rows, 2)) @ rng.normal(size=(2, 8)) + kind[:, None]
    rows = pd.DataFrame(numbers + rng.normal(size=numbers.shape)).add_prefix("x")
    return rows.assign(kind=np.array(["a", "b", "c"])[kind])


def holed(rows, share, rng):
    return np.where(rng.random(rows.shape) < share, np.nan, rows)


def rbm_and_rows(n_rows, width, n_hidden, rng):
    rows = clusters(max(n_rows, 2000), width, rng)[0]
    return qbm.RBM(n_hidden, **SHORT).fit(rows[:2000]), rows[:n_rows]


def glass(graph, rng, spread=0.3):
    couplings = dict(zip(graph.edges, rng.normal(0, spread, graph.number_of_edges()), strict=True))
    return dimod.BQM.from_ising(dict.fromkeys(graph, 0.1), couplings)


def scikit(model):
    peer = BernoulliRBM(len(model.components_))
    peer.components_, peer.intercept_hidden_ = model.components_, model.intercept_hidden_
    peer.intercept_visible_ = model.intercept_visible_
    return peer


def hidden_states(model):
    """Every one, and its log weight."""
    n, parts = len(model.components_), []
    states = (np.arange(2**n)[:, None] >> np.arange(n) & 1).astype(float)
    for part in np.array_split(states, 64):
        odds = part @ model.components_ + model.intercept_visible_
        parts.append(part @ model.intercept_hidden_ + np.logaddexp(0, odds).sum(axis=1))
    return states, np.concatenate(parts)


# Training: 200 updates, and the check of the fit.


@workload("RBM.fit, neal", 20_000, "rows")
def _(n, rng):
    rows = clusters(n, 64, rng)[0]
    return lambda: qbm.RBM(**SHORT | {"sampler": "neal"}).fit(rows)


@workload("RBM.fit, sa", 100, "columns")
def _(n, rng):
    rows = clusters(2000, n, rng)[0]
    return lambda: qbm.RBM(64, **SHORT).fit(rows)


@workload("RBM.fit, a table", 2000, "rows")
def _(n, rng):
    rows = table(n, rng)
    return lambda: qbm.RBM(**SHORT).fit(rows)


@workload("RBM.partial_fit", 3000, "rows", "BernoulliRBM, in its batches of 10")
def _(n, rng):
    rows = clusters(n, 200, rng)[0]
    peer = BernoulliRBM(64, n_iter=1)
    return lambda: qbm.RBM(64, sampler="gibbs").partial_fit(rows), lambda: peer.fit(rows)


@workload("RBM.resume, from the first report", 100, "columns")
def _(n, rng):
    rows = clusters(2000, n, rng)[0]

    def interrupt(model, record):
        raise InterruptedError

    with contextlib.suppress(InterruptedError):
        qbm.RBM(64, **SHORT).fit(rows, callbacks=[interrupt], folder=f"run{n}")
    return lambda: qbm.load(f"run{n}/checkpoint.qbm").resume(rows)


@workload("RBM.plan, for virtual-qpu", 20_000, "rows")
def _(n, rng):
    rows = clusters(n, 24, rng)[0]
    return lambda: qbm.RBM(8, sampler="virtual-qpu:size=4", random_state=0).plan(rows)


@workload("DBM.fit", 50, "columns")
def _(n, rng):
    rows = clusters(2000, n, rng)[0]
    return lambda: qbm.DBM((32, 24), **SHORT).fit(rows)


@workload("BoltzmannMachine.fit", 100, "nodes")
def _(n, rng):
    rows, graph = clusters(2000, n // 2, rng)[0], nx.random_regular_graph(6, n, seed=0)
    return lambda: qbm.BoltzmannMachine(graph, range(n // 2), **SHORT).fit(rows)


@workload("QBM.fit, with validation", 200, "updates")
def _(n, rng):
    rows = clusters(1000, 8, rng)[0]
    return lambda: qbm.QBM(n_updates=n, random_state=0).fit(rows[:800], validation=rows[800:])


@workload("RBMClassifier.fit", 10, "classes")
def _(n, rng):
    rows, labels = clusters(2000, 64, rng, n)
    return lambda: qbm.RBMClassifier(**SHORT).fit(rows, labels)


@workload("DBNClassifier.fit, backpropagation alone", 2000, "rows", "MLPClassifier")
def _(n, rng):
    rows, labels = clusters(n, 64, rng)
    peer = MLPClassifier((32, 32), "logistic", batch_size=100, max_iter=10)
    ours = qbm.DBNClassifier(n_epochs=10, **SHORT | {"n_updates": 0})
    return lambda: ours.fit(rows, labels), lambda: peer.fit(rows, labels)


@workload("virtual-qpu, ten updates on Pegasus 4", 100, "reads")
def _(n, rng):
    graph, rows = pegasus_graph(4), clusters(500, 100, rng)[0]
    settings = {"sampler": f"virtual-qpu:dead=0,n_reads={n}", "data_phase": "local"}
    model = qbm.BoltzmannMachine(graph, list(graph)[:100], n_updates=10, **settings)
    return lambda: model.fit(rows)


# Questions to a model.


@workload("RBM.transform", 5000, "rows", "BernoulliRBM")
def _(n, rng):
    model, rows = rbm_and_rows(n, 784, 128, rng)
    return lambda: model.transform(rows), lambda: scikit(model).transform(rows)


@workload("DBM.transform", 100, "rows")
def _(n, rng):
    rows = clusters(2000, 64, rng)[0]
    model = qbm.DBM((32, 24), **SHORT).fit(rows)
    return lambda: model.transform(rows[:n])


@workload("score_samples, exact", 10_000, "rows", "NumPy")
def _(n, rng):
    model, rows = rbm_and_rows(n, 200, 16, rng)
    model.save("model.qbm")  # a model keeps its ln Z, so each call opens a new one

    def plain():
        hidden = np.logaddexp(0, rows @ model.components_.T + model.intercept_hidden_).sum(axis=1)
        return hidden + rows @ model.intercept_visible_ - logsumexp(hidden_states(model)[1])

    return lambda: qbm.load("model.qbm").score_samples(rows), plain


@workload("log_likelihood, annealed", 50, "columns")
def _(n, rng):
    model, rows = rbm_and_rows(1000, n, 48, rng)
    return lambda: model.log_likelihood(rows, random_state=1)


@workload("sample, 784x16", 10_000, "rows", "NumPy")
def _(n, rng):
    model = rbm_and_rows(0, 784, 16, rng)[0]

    def plain():
        states, log_p = hidden_states(model)
        hidden = rng.choice(states, n, p=softmax(log_p))
        return rng.random((n, 784)) < expit(hidden @ model.components_ + model.intercept_visible_)

    return lambda: model.sample(n), plain


@workload("sample, 784x128", 1000, "rows")
def _(n, rng):
    model = rbm_and_rows(0, 784, 128, rng)[0]
    return lambda: model.sample(n)


@workload("sample, a table", 10_000, "rows")
def _(n, rng):
    model = qbm.RBM(**SHORT).fit(table(2000, rng))
    return lambda: model.sample(n)


@workload("complete, one hole", 1000, "rows", "NumPy's copy")
def _(n, rng):
    model, rows = rbm_and_rows(n, 784, 128, rng)
    rows = rows.astype(float)
    rows[5, 5] = np.nan
    return lambda: model.complete(rows), lambda: np.where(np.isnan(rows), 0.5, rows)


@workload("complete, bits", 530, "rows", "IterativeImputer")
def _(n, rng):
    model, rows = rbm_and_rows(n, 20, 16, rng)
    rows = holed(rows, 0.2, rng)
    peer = IterativeImputer().fit(rows)
    return lambda: model.complete(rows), lambda: peer.transform(rows)


@workload("complete, a table", 500, "rows")
def _(n, rng):
    rows = table(max(n, 2000), rng)
    model, rows = qbm.RBM(**SHORT).fit(rows), rows[:n]
    rows = rows.mask(rng.random(rows.shape) < 0.2)
    return lambda: model.complete(rows)


@workload("RBMClassifier.predict_proba, 256 rows", 100, "classes", "NumPy")
def _(n, rng):
    rows, labels = clusters(3000, 64, rng, n)
    model = qbm.RBMClassifier(**SHORT | {"n_updates": 5}).fit(rows, labels)
    biases, weights = model.machine_.binary_parameters()
    inputs, classes = np.split(weights.reshape(-1, 64), [64])

    def plain():
        odds = (rows[:256] @ inputs + biases[-64:])[:, None] + classes
        return softmax(np.logaddexp(0, odds).sum(axis=2) + biases[64:-64], axis=1)

    return lambda: model.predict_proba(rows[:256]), plain


@workload("DBNClassifier.predict", 20_000, "rows", "MLPClassifier")
def _(n, rng):
    rows, labels = clusters(n, 64, rng)
    ours = qbm.DBNClassifier(n_epochs=2, **SHORT).fit(rows[:2000], labels[:2000])
    peer = MLPClassifier((32, 32), "logistic", max_iter=2).fit(rows[:2000], labels[:2000])
    return lambda: ours.predict(rows), lambda: peer.predict(rows)


@workload("BoltzmannClassifier.predict", 200, "rows")
def _(n, rng):
    (rows, labels), graph = clusters(2000, 64, rng), pegasus_graph(4)
    model = qbm.BoltzmannClassifier(graph, list(graph)[::3][:70], **SHORT).fit(rows, labels)
    return lambda: model.predict(rows[:n])


@workload("to_bqm and from_bqm", 50, "hidden units", "dimod, from and to vectors")
def _(n, rng):
    model = qbm.RBM.from_weights(rng.normal(0, 0.1, (n, 784)))
    vectors = model.to_bqm().to_numpy_vectors()
    return (
        lambda: qbm.RBM.from_bqm(model.to_bqm()),
        lambda: dimod.BQM.from_numpy_vectors(*vectors, "BINARY").to_numpy_vectors(),
    )


@workload("save and load", 50, "hidden units")
def _(n, rng):
    model = qbm.RBM(n, **SHORT | {"n_updates": 2}).fit(clusters(500, 784, rng)[0])
    return lambda: (model.save("model.qbm"), qbm.load("model.qbm"))


# Ising models.


@workload("free_energy, Pegasus", 564, "spins")
def _(n, rng):
    graph = pegasus_graph(16)
    bqm = glass(graph.subgraph(list(nx.bfs_tree(graph, 30))[:n]), rng)
    return lambda: qbm.free_energy(bqm, random_state=0)


@workload("audit, a complete graph", 10, "spins")
def _(n, rng):
    bqm = glass(nx.complete_graph(n), rng, n**-0.5)
    return lambda: qbm.audit("sa", bqm, random_state=0)


@workload("sa, one read of 2,000 sweeps", 200, "spins", "neal")
def _(n, rng):
    bqm, effort = glass(nx.random_regular_graph(12, n, seed=0), rng), {"num_sweeps": 2000}
    return (
        lambda: qbm.samplers.as_dimod("sa").sample(bqm, num_reads=1, **effort),
        lambda: SimulatedAnnealingSampler().sample(bqm, beta_range=(0.2, 1), **effort),
    )


@workload("free_energy_and_grad", 1000, "rows", "NumPy")
def _(n, rng):
    machine, rows = qbm.core.Machine.random((784, 128)), 2.0 * clusters(n, 784, rng)[0] - 1
    clamp, weights = machine.visible_clamp(), machine.problem.couplings.reshape(784, 128)
    return (
        lambda: qbm.core.free_energy_and_grad(machine, clamp, rows).grad(),
        lambda: rows.T @ np.tanh(rows @ weights),
    )


def torch_step(n, rng):
    import torch

    torch.set_num_threads(1)
    rows = torch.tensor(clusters(128, 784, rng)[0], dtype=torch.float32)
    layer = qbm.torch.Boltzmann(784, n, sampler="gibbs", random_state=0)
    weights = (0.05 * torch.randn(784, n)).requires_grad_()

    def plain():
        chains = rows
        with torch.no_grad():
            for _ in range(5):
                hidden = torch.bernoulli(torch.sigmoid(chains @ weights))
                chains = torch.bernoulli(torch.sigmoid(hidden @ weights.T))
        free, data = (torch.nn.functional.softplus(x @ weights).sum() for x in (chains, rows))
        (free - data).backward()

    return lambda: layer.loss(rows).backward(), plain


if find_spec("torch"):
    workload("the PyTorch layer's gradient", 50, "hidden units", "plain PyTorch")(torch_step)


# Agents.


@workload("FreeEnergyAgent.learn, 300 steps", 10, "runs")
def _(n, rng):
    maze = qbm.rl.Maze.crawford()
    return lambda: qbm.rl.FreeEnergyAgent(n_runs=n, random_state=0).learn(maze, 300)


@workload("a QBM agent's report", 20, "rows of the maze")
def _(n, rng):
    maze = qbm.rl.Maze.crawford(n)
    return qbm.rl.FreeEnergyAgent(model="qbm", random_state=0).learn(maze, 5, n_reports=0).policy


# Commands, from the start of their process.


def files(n_rows, rng, labelled=False):
    rows, labels = clusters(n_rows, 20, rng)
    rows, labels = pd.DataFrame(rows).add_prefix("x"), pd.Series(labels, name="y")
    model = qbm.RBMClassifier(**SHORT) if labelled else qbm.RBM(**SHORT)
    model.fit(rows[:2000], labels[:2000]).save("model.qbm")
    rows.to_csv("rows.csv", index=False)
    rows.mask(rng.random(rows.shape) < 0.2).to_csv("holes.csv", index=False)


def command(words, size, unit):
    @workload("qbm " + words.split()[0], size, unit)
    def _(n, rng):
        files(n if "csv" in words else 2000, rng, labelled="predict" in words)
        return words.format(n).split()


command("train rows.csv --sampler sa --updates 200", 20_000, "rows")
command("compare rows.csv --samplers sa --seeds 1 --updates 200 --jobs 1", 5000, "rows")
command("evaluate model.qbm rows.csv", 20_000, "rows")
command("sample model.qbm -n {} --out new.csv --overwrite", 20_000, "rows")
command("predict model.qbm rows.csv --out new.csv --overwrite", 20_000, "rows")
command("impute model.qbm holes.csv --out new.csv --overwrite", 530, "rows")
command("audit sa --reads {}", 4000, "reads")

MISTAKES = (
    "train nofile.csv", "train digts", "train digits --model rbn", "train digits --sampler nael",
    "train digits --updates x", "train --resume nowhere", "compare nofile.csv",
    "evaluate nofile.qbm digits", "sample nofile.qbm", "audit nael", "reproduce isng",
    "train ragged.csv", "sample ragged.csv", "train digits --set batch=3",
)  # fmt: skip
