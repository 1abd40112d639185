"""Mistakes that a command refuses before the seconds that its imports take, cheapest first."""

import warnings
import zipfile
from pathlib import Path
from typing import Any

from qbm.support.errors import InputError, check_choice
from qbm.support.settings import parse_settings, split_samplers

RUN_FILE = "run.json"
MODELS = {
    "rbm": "RBM",
    "dbm": "DBM",
    "qbm": "QBM",
    "bm": "BoltzmannMachine",
    "rbm-classifier": "RBMClassifier",
    "bm-classifier": "BoltzmannClassifier",
    "dbn-classifier": "DBNClassifier",
}


def check_arguments(given: dict[str, Any]) -> None:
    """`given` are any command's arguments, by name. The command checks the rest as it goes."""
    data, model, folder = given.get("data"), given.get("model"), given.get("resume")
    if folder and not (folder / RUN_FILE).is_file():
        raise InputError(f"{folder} holds no {RUN_FILE}, so `qbm train` began no run there.")
    if folder or given.get("redraw"):
        return
    is_name = data and not (Path(data).suffix or Path(data).is_file() or "/" in data)
    for name in filter(None, [None if is_name else data, given.get("test")]):
        _check_is_data(Path(name))
    parse_settings(",".join(given.get("settings") or []))
    if isinstance(model, str):
        check_choice("model", model, MODELS)
    elif model:
        from qbm.support.archive import model_file, read_archive

        if _is_small(file := model_file(model)) or not zipfile.is_zipfile(file):
            read_archive(file)
    for text in filter(None, [given.get("sampler"), *split_samplers(given.get("samplers") or "")]):
        from qbm.samplers.registry import named, split_text

        name, settings = split_text(text)
        if ":" not in name:  # a sampler that is imported may be slow to make
            named(name, **settings)
    if is_name:
        from qbm.data.datasets import DATASETS

        if data not in DATASETS and Path(str(data)).is_dir():
            return _check_is_data(Path(str(data)))
        check_choice("data set", data, DATASETS)


def _check_is_data(file: Path) -> None:
    if file.is_dir() and any(part.suffix in (".parquet", ".pq") for part in file.rglob("*.p*")):
        return
    if file.is_dir() or file.suffix == ".qbm":
        raise InputError(
            f"{file} is a {'folder' if file.is_dir() else 'model'}, and no file of rows. A command"
            " that takes a model takes it first."
        )
    if not file.is_file():
        raise InputError(f"There is no file at {file}.")


def check_contents(source: Any, given: dict[str, Any]) -> None:
    """Read a small file of rows on trial. Beside a large one, the imports hardly count."""
    if not source.data or given.get("redraw") or source.is_named:
        return
    if all(_is_small(Path(name)) for name in (source.data, source.test) if name):
        with warnings.catch_warnings(action="ignore"):  # the real reading gives them
            if isinstance(given["model"], Path):  # which decides what each column holds
                source.read(reading=lambda name: "verbatim")
            else:
                source.split()


def _is_small(file: Path) -> bool:
    return file.is_file() and file.stat().st_size < 2**21
