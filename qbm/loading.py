"""Opening any stored model."""

from importlib import import_module
from pathlib import Path
from typing import Any

from qbm.migration import migrated
from qbm.samplers.account import JOURNAL_FILE
from qbm.support.archive import CHECKPOINT_FILE, damaged, model_file, read_archive
from qbm.support.files import PathLike

_MODELS = "RBM DBM QBM BoltzmannMachine RBMClassifier DBNClassifier BoltzmannClassifier"
_HOMES = dict.fromkeys(_MODELS.split(), "qbm")
_HOMES |= dict.fromkeys(["FreeEnergyAgent", "NeuralAgent", "TabularAgent"], "qbm.rl")


def load(path: PathLike) -> Any:
    """A stored model or agent, of this release or any earlier one.

    Parameters
    ----------
    path
        A `.qbm` file; or a run's folder, for its finished model or else its last checkpoint.

    Examples
    --------
    >>> qbm.RBM.from_weights([[1.0, -1.0]]).save("model.qbm")
    >>> qbm.load("model.qbm").n_hidden
    1
    """
    file, folder = model_file(path), Path(path).resolve() if Path(path).is_dir() else None
    archive = read_archive(file)
    try:
        name, settings, arrays, _ = migrated(archive)
        kind = getattr(import_module(_HOMES[name]), name)
        learner = kind._restored(settings, arrays, folder)
        if file.name == CHECKPOINT_FILE:
            learner._run.account.recover(file.with_name(JOURNAL_FILE))
        return learner
    except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
        raise damaged(file, f"{type(error).__name__}: {error}") from error
