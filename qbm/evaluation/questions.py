"""The way to put questions to any trained machine."""

from qbm.evaluation.hints import training_chains
from qbm.evaluation.inference import Questions
from qbm.evaluation.mixed_inference import MixedQuestions
from qbm.models.machine import Machine
from qbm.support.randomness import stream
from qbm.support.state import State


def questions_to(
    machine: Machine, chains: State, seed: int, beta: float = 1.0
) -> Questions | MixedQuestions:
    """`chains` is the state of the sampler that trained it, and may be empty."""
    hints = training_chains(machine, chains, stream(seed, "hints"))
    return (MixedQuestions if machine.kinds else Questions).to(machine, hints, beta)
