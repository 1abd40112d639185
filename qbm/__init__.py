"""Boltzmann machines trained by annealing.

Names are imported on first use, so that `import qbm` and `qbm --help` start at once.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # editors and type checkers cannot follow `__getattr__`
    from qbm import core as core
    from qbm import data as data
    from qbm import ising as ising
    from qbm import plots as plots
    from qbm import rl as rl
    from qbm import samplers as samplers
    from qbm import study as study
    from qbm import torch as torch
    from qbm.estimators import baselines as baselines
    from qbm.estimators.adopting import from_machine as from_machine
    from qbm.estimators.dbn_classifier import DBNClassifier as DBNClassifier
    from qbm.estimators.general import BoltzmannMachine as BoltzmannMachine
    from qbm.estimators.graph_classifier import BoltzmannClassifier as BoltzmannClassifier
    from qbm.estimators.layered import DBM as DBM
    from qbm.estimators.layered import RBM as RBM
    from qbm.estimators.quantum import QBM as QBM
    from qbm.estimators.rbm_classifier import RBMClassifier as RBMClassifier
    from qbm.evaluation.audit import audit as audit
    from qbm.evaluation.free_energy import free_energy as free_energy
    from qbm.ising import Estimate as Estimate
    from qbm.loading import load as load
    from qbm.support.errors import BudgetError as BudgetError
    from qbm.support.errors import DivergenceError as DivergenceError
    from qbm.support.errors import InputError as InputError
    from qbm.support.errors import SamplerError as SamplerError

__version__ = "0.6.0"

_HOMES = {
    "RBM": "qbm.estimators.layered",
    "DBM": "qbm.estimators.layered",
    "QBM": "qbm.estimators.quantum",
    "BoltzmannMachine": "qbm.estimators.general",
    "RBMClassifier": "qbm.estimators.rbm_classifier",
    "DBNClassifier": "qbm.estimators.dbn_classifier",
    "BoltzmannClassifier": "qbm.estimators.graph_classifier",
    "from_machine": "qbm.estimators.adopting",
    "load": "qbm.loading",
    "free_energy": "qbm.evaluation.free_energy",
    "audit": "qbm.evaluation.audit",
    "rl": "qbm.rl",
    "study": "qbm.study",
    "BudgetError": "qbm.support.errors",
    "Estimate": "qbm.ising",
    "InputError": "qbm.support.errors",
    "SamplerError": "qbm.support.errors",
    "DivergenceError": "qbm.support.errors",
    "baselines": "qbm.estimators.baselines",
    "core": "qbm.core",
    "ising": "qbm.ising",
    "data": "qbm.data",
    "plots": "qbm.plots",
    "samplers": "qbm.samplers",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "torch":  # an extra, and so not in __all__
        return importlib.import_module("qbm.torch")
    if name not in _HOMES:
        raise AttributeError(f"module 'qbm' has no attribute {name!r}")
    module = importlib.import_module(_HOMES[name])
    return getattr(module, name, module)


def __dir__() -> list[str]:
    return __all__
