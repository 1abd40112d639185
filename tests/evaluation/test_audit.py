import dimod
import neal
import numpy as np
import pytest
from dwave.samplers import RandomSampler, SteepestDescentSampler

import qbm
from qbm.ising import LayeredGraph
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


def test_a_model_too_large_to_enumerate_is_audited_against_tempering():
    bqm = to_bqm(random_problem(LayeredGraph((25, 25)), scale=0.25))
    result = qbm.audit("sa", bqm, n_reads=1000, random_state=0)
    assert result.passed and result.reference == "parallel tempering"
    assert not qbm.audit("cd", bqm, n_reads=1000, random_state=0).passed
