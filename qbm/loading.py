"""Opening any stored model."""

from pathlib import Path
from typing import Any

from qbm.estimators.classifiers import DBNClassifier, RBMClassifier
from qbm.estimators.general import BoltzmannMachine
from qbm.estimators.graph_classifier import BoltzmannClassifier
from qbm.estimators.layered import DBM, RBM
from qbm.estimators.quantum import QBM
from qbm.migration import migrated
from qbm.rl import FreeEnergyAgent, NeuralAgent, TabularAgent
from qbm.samplers.account import JOURNAL_FILE
from qbm.support.archive import damaged, read_archive
from qbm.support.errors import InputError
from qbm.support.files import PathLike
from qbm.training.run import CHECKPOINT_FILE, MODEL_FILE

_KINDS: list[Any] = [RBM, DBM, QBM, BoltzmannMachine, RBMClassifier, DBNClassifier]
_KINDS += [BoltzmannClassifier, FreeEnergyAgent, NeuralAgent, TabularAgent]


def load(path: PathLike) -> Any:
    """A file's model or agent; or a run folder's finished model, else its last checkpoint."""
    file, folder = Path(path), None
    if file.is_dir():
        folder = file.resolve()
        found = [file / name for name in (MODEL_FILE, CHECKPOINT_FILE) if (file / name).exists()]
        if not found:
            raise InputError(f"The folder {path} holds no {MODEL_FILE} or {CHECKPOINT_FILE}.")
        file = found[0]
    archive = read_archive(file)
    try:
        name, settings, arrays, _ = migrated(archive)
        kind = {kind.__name__: kind for kind in _KINDS}[name]
        learner = kind._restored(settings, arrays, folder)
        if file.name == CHECKPOINT_FILE:
            learner._run.account.recover(file.with_name(JOURNAL_FILE))
        return learner
    except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
        raise damaged(file, f"{type(error).__name__}: {error}") from error
