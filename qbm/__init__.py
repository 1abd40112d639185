"""Boltzmann machines trained by annealing.

Names are imported on first use, so that `import qbm` and `qbm --help` start at once.
"""

import importlib
from typing import Any

__version__ = "0.3.0"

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
