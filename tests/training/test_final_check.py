"""The final check's three outcomes, and the many modes that it must see."""

import dimod
import networkx as nx
import numpy as np
import pytest
from dwave.samplers import TreeDecompositionSampler
from sklearn.exceptions import ConvergenceWarning

import qbm
from qbm.evaluation.solving import Annealed
from tests.trained import two_modes


def fitted(sampler):
    return qbm.RBM(4, sampler=sampler, n_updates=500, random_state=0).fit(two_modes(30))


@pytest.mark.parametrize("is_sampled", [False, True])
def test_right_and_wrong_fits_are_told_apart(is_sampled, force_sampling, tmp_path):
    force_sampling(is_sampled)
    assert fitted("sa").history_["final_check"].iloc[-1] == "right"
    with pytest.warns(ConvergenceWarning, match="misses the data's moments"):
        fitted("sa:population=false").save(tmp_path / "m.qbm")
    assert qbm.load(tmp_path / "m.qbm").history_["final_check"].iloc[-1] == "wrong"


@pytest.mark.parametrize("sampler", ["sa", "sa:population=false"])
def test_a_check_that_cannot_see_passes_nothing(sampler, force_sampling, monkeypatch):
    force_sampling()
    monkeypatch.setattr(Annealed, "stderr", 0.4)
    with pytest.warns(ConvergenceWarning, match="could not tell"):
        assert fitted(sampler).history_["final_check"].iloc[-1] == "could not tell"


def test_rigid_cells_keep_their_shares(rng):
    """Twenty magnets make a million modes, so that no whole state is a good proposal."""
    graph = nx.disjoint_union_all([nx.complete_bipartite_graph(3, 3)] * 20)
    fields = dict(enumerate(rng.normal(0, 0.1, 20).repeat(6)))
    teacher = dimod.BQM.from_ising(fields, dict.fromkeys(graph.edges, -1.3))

    def solved(bqm, n_reads=1):
        return TreeDecompositionSampler().sample(bqm, num_reads=n_reads, beta=1.0, seed=0)

    reads = solved(teacher, 8000)
    rows = reads.record.sample[:, [reads.variables.index(k) for k in graph]] > 0
    model = qbm.BoltzmannMachine(graph, sampler="sa", n_updates=2000, random_state=0).fit(rows)
    up = solved(model.to_bqm("SPIN")).info["variable_marginals"]
    assert np.array([up[k] for k in graph]) == pytest.approx(rows.mean(axis=0), abs=0.04)
    assert model.history_["blocks"].iloc[-1] > 1
