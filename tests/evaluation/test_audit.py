import dimod
import neal
import numpy as np
import pytest
from dwave.samplers import RandomSampler, SteepestDescentSampler

import qbm
from qbm.ising import LayeredGraph, Problem
from qbm.ising.bqm import to_bqm
from tests.reference import SecretTemperature, random_problem


class OneSided(SecretTemperature):
    """Exact draws, but only from one side of the main axis: locally perfect, and stuck."""

    def sample(self, bqm, num_reads=1, seed=None):
        answer = super().sample(bqm, 3 * num_reads, seed)
        axis = np.linalg.svd(answer.record.sample.astype(float), full_matrices=False)[2][0]
        kept = answer.record.sample[answer.record.sample @ axis > 0][:num_reads]
        return dimod.SampleSet.from_samples_bqm((kept, answer.variables), bqm)


@pytest.mark.parametrize("problem", ["modes", "glass"])
@pytest.mark.parametrize("sampler", ["exact", "sa", "neal"])
def test_sound_samplers_pass(sampler, problem):
    result = qbm.audit(sampler, problem, random_state=0)
    assert result.passed and "not at the stated" not in result.verdict
    assert abs(result.global_beta.value - 1) < 4 * result.global_beta.stderr < 0.05


@pytest.mark.parametrize("beta", [0.5, 3.0])
@pytest.mark.parametrize(
    "problem", ["modes", to_bqm(random_problem(LayeredGraph((4, 3)), scale=0.3))]
)
def test_a_hidden_temperature_is_found(beta, problem):
    result = qbm.audit(SecretTemperature(beta, merge=True), problem, n_reads=10_000, random_state=0)
    assert result.passed and "not at the stated 1" in result.verdict
    assert [result.local_beta.value, result.global_beta.value] == pytest.approx(
        [beta, beta], rel=0.1
    )


@pytest.mark.parametrize(
    ("sampler", "cause"),
    [
        (neal.SimulatedAnnealingSampler(), "not Boltzmann"),
        (SteepestDescentSampler(), "local minima"),
        (RandomSampler(), "ignore the energy"),
        (OneSided(), "misses modes"),
    ],
)
def test_unsound_samplers_fail(sampler, cause):
    result = qbm.audit(sampler, n_reads=1000, random_state=0)
    assert not result.passed and cause in result.verdict


def test_an_anneal_that_is_too_short_for_its_barriers_fails():
    left, right = np.ones((2, 10)), np.ones((2, 8))
    left[1, :3] = right[1, :2] = -1  # overlapping patterns merge into two deep modes
    couplings = -0.14 * (left.T @ right).ravel()
    bqm = to_bqm(Problem.single(LayeredGraph((10, 8)), np.full(18, 0.04), couplings))
    assert not qbm.audit("sa:n_sweeps=50", bqm, random_state=0).passed
    assert qbm.audit("sa:n_sweeps=2000", bqm, random_state=0).passed


def test_a_model_too_large_to_enumerate_is_audited_against_a_population():
    bqm = to_bqm(random_problem(LayeredGraph((25, 25)), scale=0.25))
    result = qbm.audit("sa", bqm, n_reads=1000, random_state=0)
    assert result.passed and result.reference == "population annealing"
    assert not qbm.audit("cd", bqm, n_reads=1000, random_state=0).passed
