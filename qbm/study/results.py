"""A study's folder: a manifest, and one file in `trials/` for each finished trial."""

import platform
from collections import Counter
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import qbm
from qbm.study.fingerprints import source_of_qbm
from qbm.study.trials import Trial
from qbm.study.workers import Outcome
from qbm.support.archive import FORMAT_VERSION, damaged, read_archive, write_archive
from qbm.support.errors import InputError, unknown
from qbm.support.files import PathLike, read_json
from qbm.support.state import State

MANIFEST = "manifest.json"
_PACKAGES = ("numpy", "scipy", "numba", "scikit-learn", "dimod", "dwave-samplers")


@cache
def versions() -> dict[str, str]:
    ours = {"qbm-anneal": qbm.__version__, "qbm-source": source_of_qbm()}
    others = {name: metadata.version(name) for name in _PACKAGES}
    return {"python": platform.python_version()} | ours | others


def other_versions(trials: list["Finished"]) -> dict[str, int]:
    """How many of these trials were made by each qbm, or library, that is not the present one."""
    found = Counter[str]()
    for trial in trials:
        changed = {k: v for k, v in trial.versions.items() if versions().get(k, v) != v}
        if changed:
            found[", ".join(f"{name} {version}" for name, version in changed.items())] += 1
    return dict(found)


def trial_file(folder: Path, key: str) -> Path:
    return folder / "trials" / f"{key}.qbm"


def keep(folder: Path, trial: Trial, outcome: Outcome) -> None:
    record = {
        "name": trial.name,
        "settings": trial.settings,
        "columns": outcome.columns,
        "cpu_seconds": outcome.cpu_seconds,
        "versions": versions(),
        "files": outcome.files,
    }
    write_archive(trial_file(folder, trial.key), "Trial", record, outcome.arrays)


def read_manifest(folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} holds no study: it has no {MANIFEST}.")
    manifest = read_json(folder / MANIFEST)
    if not isinstance(manifest, dict) or not {"format", "study", "settings", "trials"} <= set(
        manifest
    ):
        raise InputError(f"{folder / MANIFEST} is not the manifest of a qbm study.")
    if manifest["format"] > FORMAT_VERSION:
        raise InputError(f"The study in {folder} was written by a later qbm. Upgrade to open it.")
    return manifest


class Finished(NamedTuple):
    name: str
    settings: dict[str, Any]
    rows: pd.DataFrame
    arrays: State
    cpu_seconds: float
    versions: dict[str, str]
    files: dict[str, str]  # those that it read, with their digests


class Results:
    """The finished trials of a study, in the order of its grid.

    `results[name]` is the tidy table of the trial function `name`: its settings beside its rows.

    Attributes
    ----------
    settings
        Those of the study, as a dictionary.
    trials
        Each has its `settings`, `rows`, `arrays` and `cpu_seconds`.

    Examples
    --------
    >>> results = qbm.study.load("runs/ising-quick")  # doctest: +SKIP
    >>> results.where("learn", temperature=1.6)[0].rows  # doctest: +SKIP
    """

    def __init__(self, settings: dict[str, Any], trials: list[Finished]) -> None:
        self.settings, self.trials = settings, trials
        self.names = list(dict.fromkeys(trial.name for trial in trials))

    def __getitem__(self, name: str) -> pd.DataFrame:
        parts = []
        for trial in self.where(name):
            columns = {
                key: str(value) if isinstance(value, list | dict) else value
                for key, value in trial.settings.items()
                if key not in trial.rows
            }
            parts.append(pd.DataFrame(columns, trial.rows.index).join(trial.rows))
        return pd.concat(parts, ignore_index=True)

    def where(self, name: str, **settings: Any) -> list[Finished]:
        """The trials of this function that have these settings."""
        if name not in self.names:
            raise unknown("trial function", name, self.names)
        return [
            trial
            for trial in self.trials
            if trial.name == name and all(trial.settings.get(k) == v for k, v in settings.items())
        ]


def load(folder: PathLike) -> Results:
    """Whatever a study has finished, as `Results`.

    Parameters
    ----------
    folder
        Its `--out`.

    Examples
    --------
    >>> table = qbm.study.load("runs/ising-quick")["learn"]  # doctest: +SKIP
    """
    manifest, trials = read_manifest(Path(folder)), []
    for key in manifest["trials"]:
        if (file := trial_file(Path(folder), key)).exists():
            kind, record, arrays, _ = read_archive(file)
            if kind != "Trial":
                raise damaged(file, f"it holds a {kind}")
            rows = pd.DataFrame(record["columns"])
            facts = record["cpu_seconds"], record["versions"], record.get("files", {})
            trials.append(Finished(record["name"], record["settings"], rows, arrays, *facts))
    return Results(manifest["settings"], trials)
