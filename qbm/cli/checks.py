"""Mistakes that a command refuses before the seconds that its imports take, cheapest first."""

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
    "dbn-classifier": "DBNClassifier",
}


def check_arguments(given: dict[str, Any]) -> None:
    """`given` are any command's arguments, by name. The command checks the rest as it goes."""
    data, model, folder = given.get("data"), given.get("model"), given.get("resume")
    if folder and not (folder / RUN_FILE).is_file():
        raise InputError(f"{folder} holds no {RUN_FILE}, so `qbm train` began no run there.")
    if folder or given.get("redraw"):
        return
    is_name = data and not (Path(data).suffix or Path(data).is_file())
    for file in filter(None, [None if is_name else data, given.get("test")]):
        if not Path(file).is_file():
            raise InputError(f"There is no file at {Path(file)}.")
    parse_settings(",".join(given.get("settings") or []))
    if isinstance(model, str):
        check_choice("model", model, MODELS)
    elif model:
        from qbm.support.archive import model_file

        model_file(model)
    for text in filter(None, [given.get("sampler"), *split_samplers(given.get("samplers") or "")]):
        from qbm.samplers.registry import named, split_text

        name, settings = split_text(text)
        if ":" not in name:  # a sampler that is imported may be slow to make
            named(name, **settings)
    if is_name:
        from qbm.data.datasets import DATASETS

        check_choice("data set", data, DATASETS)
