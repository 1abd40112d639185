"""`qbm compare`: samplers side by side, or classifiers beside the baselines."""

import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from qbm import plots
from qbm.cli.folders import output_folder
from qbm.cli.models import Choice
from qbm.cli.scores import check_labelled, pictures, score
from qbm.data import Dataset
from qbm.data.encoding import Encoding
from qbm.data.rows import Rows
from qbm.data.sources import Source
from qbm.estimators.baselines import BASELINES
from qbm.evaluation.likelihood import independent_baseline
from qbm.samplers import from_command_line, resolve
from qbm.support.console import print_json, print_table, progress_bar, say
from qbm.support.errors import InputError
from qbm.support.processes import parallel
from qbm.support.settings import split_samplers
from qbm.support.spreadsheets import write_csv

_AVERAGED = ("cpu_seconds", "moment_miss", "anneals_accepted")
Job = tuple[Callable[..., dict[str, Any]], str, Any, int]


def compare(
    source: Source, choice: Choice, texts: str | None, classify: bool, n_seeds: int,
    n_jobs: int | None, out: Path | None, as_json: bool,
) -> None:  # fmt: skip
    data, jobs = source.split(), list[Job]()
    names = list(dict.fromkeys(split_samplers(texts or _default_samplers(choice, classify))))
    seeds = range(choice.seed, choice.seed + n_seeds)
    if choice.classifies or not names:
        raise InputError("Name at least one sampler, and compare classifiers with --classify.")
    if classify:
        check_labelled(data.train_labels)
    for kind in ("rbm-classifier", "dbn-classifier") if classify else (choice.model,):
        for name in names:
            if resolve(sampler := from_command_line(name)).abilities.paid:
                raise InputError(
                    "compare runs many fits and keeps no checkpoints. On a paid solver, use train."
                )
            model = replace(choice, model=kind).build(sampler, data.train)
            model.rehearse(data.train, data.train_labels, data.test, data.test_labels)
            job = (_classify, f"{kind} ({name})") if classify else (_generate, name)
            jobs += [
                (*job, replace(choice, model=kind, seed=seed).build(sampler, data.train), seed)
                for seed in seeds
            ]
    if classify:
        jobs += [
            (_baseline, name, make(seed), seed)
            for name, make in BASELINES.items()
            for seed in seeds
        ]

    with output_folder(out, f"compare-{data.name}") as folder, progress_bar() as show:
        runs: list[dict[str, Any]] = []
        show("Training", 0, len(jobs))
        calls = (joblib.delayed(work)(model, data) for work, _, model, _ in jobs)
        found = parallel(n_jobs or -1, "generator")(calls)
        for (_, name, _, seed), result in zip(jobs, found, strict=True):
            runs.append({"model" if classify else "sampler": name, "seed": seed} | result)
            show("Training", len(runs), len(jobs))
        table = pd.DataFrame(runs).drop(columns=["curve", "pictures"], errors="ignore")
        summary, figure = (
            _accuracies(table, data) if classify else _likelihoods(table, runs, data, folder, model)
        )
        write_csv(folder / "runs.csv", table)
        write_csv(folder / "summary.csv", summary)
        plots.save(figure, folder / "compare")
    scored_on = "training rows" if data.test is data.train else "test rows"
    if as_json:
        tables = {"summary": summary.to_dict("records"), "runs": table.to_dict("records")}
        return print_json({"data": data.name, "scored_on": scored_on, "out": str(folder)} | tables)
    print_table(summary.to_dict("records"))
    say(
        f"Means on the {scored_on} of {data.name}; sd is the spread over seeds."
        f" The tables and figure are in {folder}"
    )


def _default_samplers(choice: Choice, classify: bool) -> str:
    """Each annealer with and without a population, and a population with no annealer."""
    quantum = choice.settings.get("gamma", choice.model == "qbm")
    annealers = ["sqa"] if quantum else ["sa"] if classify else ["neal", "sa"]
    both_ways = [text for name in annealers for text in (name, f"{name}:population=false")]
    return ",".join([*both_ways, "population", *["gibbs"] * (not (quantum or classify))])


def _warm_up(model: Any, data: Dataset) -> None:
    """Compiling the kernels is no part of a fit's CPU time."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        clone(model).set_params(n_updates=2).fit(data.train, data.train_labels)


def _fit(model: Any, *arguments: Any, **options: Any) -> dict[str, Any]:
    """How the fit went. It goes in the table, where a worker's warning would name no sampler."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The model misses", ConvergenceWarning)
        model.fit(*arguments, **options)
    if not hasattr(model, "statistics_"):
        return {}
    history = model.history_
    found = {"statistics": "; ".join(history.get("statistics", pd.Series()).dropna().unique())}
    if "anneal_proposals" in history:
        totals = history.groupby("stage")[["anneal_accepted", "anneal_proposals"]].max().sum()
        found["anneals_accepted"] = totals["anneal_accepted"] / totals["anneal_proposals"]
    return found | (
        {"moment_miss": history["moment_miss"].max()} if "moment_miss" in history else {}
    )


def _generate(model: Any, data: Dataset) -> dict[str, Any]:
    _warm_up(model, data)
    if model.patience is not None:
        raise InputError(
            "compare draws its curves on the test rows, so it cannot stop early on them."
        )
    account, history = _fit(model, data.train, validation=data.test), model.history_
    if "validation" not in history:
        raise InputError("compare needs at least one update.")
    curve = history.dropna(subset="validation").rename(columns={"validation": "log_likelihood"})
    return (
        score(model, data.test, None)
        | account
        | {
            "cpu_seconds": history["cpu_seconds"].max(),
            "curve": curve[
                [
                    "update",
                    "cpu_seconds",
                    "log_likelihood",
                    "validation_stderr",
                    "validation_method",
                ]
            ],
            "pictures": pictures(model),
        }
    )


def _classify(model: Any, data: Dataset) -> dict[str, Any]:
    _warm_up(model, data)
    return _timed(model, data)


def _baseline(model: Any, data: Dataset) -> dict[str, Any]:
    if np.unique(data.train_labels, return_counts=True)[1].min() < 3:
        raise InputError(
            "The baselines tune themselves on three folds, so each class needs three rows."
        )
    return _timed(model, _as_units(data))


def _timed(model: Any, data: Dataset) -> dict[str, Any]:
    started = time.process_time()
    account = _fit(model, data.train, data.train_labels)
    seconds = time.process_time() - started
    return score(model, data.test, data.test_labels) | account | {"cpu_seconds": seconds}


def _as_units(data: Dataset) -> Dataset:
    """Numbers for the baselines, which cannot do without: a hole gets its column's mean."""
    parts: tuple[Any, ...] = data.train, data.test
    if isinstance(data.train, pd.DataFrame):
        parts = tuple(map(Encoding.learn(data.train, classifier=True).encode, parts))
    if any(Rows(part).has_holes for part in parts):
        parts = tuple(np.where(np.isnan(part), Rows(parts[0]).means, part) for part in parts)
    return replace(data, train=parts[0], test=parts[1])


def _independent(model: Any, data: Dataset) -> tuple[float, bool]:
    """The score of independent columns in the model's encoding, and whether it has none."""
    started = model.rehearse(data.train)
    train, test = (started._read(part, None, reset=False) for part in (data.train, data.test))
    found = independent_baseline(train.rows, test.rows).value + float(np.mean(test.log_terms))
    return found, started.encoding_ is None


def _summary(table: pd.DataFrame, by: str, value: str) -> pd.DataFrame:
    columns = {value: (value, "mean"), "sd": (value, "std"), "seeds": (value, "count")}
    columns |= {name: (name, "mean") for name in _AVERAGED if name in table}
    grouped = table.groupby(by, sort=False)
    return grouped.agg(**columns, statistics=("statistics", "first")).reset_index()


def _accuracies(table: pd.DataFrame, data: Dataset) -> tuple[pd.DataFrame, Any]:
    return _summary(table, "model", "accuracy"), plots.accuracy(
        table, f"Classifiers on {data.name}"
    )


def _likelihoods(
    table: pd.DataFrame, runs: list[dict[str, Any]], data: Dataset, folder: Path, model: Any
) -> tuple[pd.DataFrame, Any]:
    baseline, as_images = _independent(model, data)
    summary = _summary(table, "sampler", "log_likelihood")
    how = table.groupby("sampler").agg(method=("method", "first"), converged=("converged", "all"))
    summary = summary.join(how, on="sampler")
    last = pd.DataFrame(
        [{"sampler": "independent units", "log_likelihood": baseline, "method": "exact"}]
    )
    curves = pd.concat(
        [run["curve"].assign(sampler=run["sampler"], seed=run["seed"]) for run in runs]
    )
    write_csv(folder / "curves.csv", curves)
    drawn = {run["sampler"]: run["pictures"] for run in runs if run["seed"] == runs[0]["seed"]}
    figure = plots.comparison(
        curves, baseline, drawn, f"Samplers on {data.name}", data.image_shape if as_images else None
    )
    return pd.concat([summary, last], ignore_index=True), figure
