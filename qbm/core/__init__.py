"""What every loss is made of: free energies of a clamped machine, and their gradient."""

from qbm.core.entry import free_energy_and_grad
from qbm.core.free_energies import FreeEnergies
from qbm.core.gradient import Gradient
from qbm.core.optimisers import CentredAdam, Momentum
from qbm.core.sampling import Sampling
from qbm.core.schedule import Schedule
from qbm.models.clamping import Clamp, EachChoice
from qbm.models.imputation import with_draws
from qbm.models.machine import Machine

__all__ = [
    "CentredAdam",
    "Clamp",
    "EachChoice",
    "FreeEnergies",
    "Gradient",
    "Machine",
    "Momentum",
    "Sampling",
    "Schedule",
    "free_energy_and_grad",
    "with_draws",
]
