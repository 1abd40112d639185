"""Samplers side by side, or classifiers beside the baselines, as `qbm compare` ran them."""

import time
import warnings
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from qbm import plots
from qbm.cli.baselines import Baseline, drawn_by_weight
from qbm.cli.folders import free_folder
from qbm.cli.models import Choice
from qbm.cli.scores import check_classes, overlap_note, pictures, score_on_test
from qbm.data import Dataset
from qbm.data.sources import Source
from qbm.estimators.baselines import BASELINES
from qbm.evaluation.likelihood import independent_baseline
from qbm.samplers import from_command_line, resolve
from qbm.study import Output, Results, Study, Trial
from qbm.study.results import read_manifest
from qbm.support.console import print_json, print_table, say
from qbm.support.errors import InputError
from qbm.support.files import with_tuples
from qbm.support.run_options import RunOptions
from qbm.support.settings import split_samplers

_AVERAGED = ("test_in_training", "cpu_seconds", "moment_miss", "anneals_accepted")
_CLASSIFIERS = ("rbm-classifier", "dbn-classifier")
_CURVE = ("update", "cpu_seconds", "log_likelihood", "validation_stderr", "validation_method")
Plain = dict[str, Any]  # a `Source` or a `Choice`, as a study can keep it


@dataclass(frozen=True)
class Settings:
    data: str
    scored_on: str
    source: Plain
    choice: Plain
    samplers: tuple[str, ...]
    classify: bool
    n_seeds: int


def compare(
    source: Source, choice: Choice, texts: str | None, classify: bool, n_seeds: int, run: RunOptions
) -> None:
    if run.redraw and not run.out:
        raise InputError("Name the folder to redraw with --out.")
    settings = None if run.redraw else _checked(source, choice, texts, classify, n_seeds)
    folder = run.out or free_folder(f"compare-{settings and settings.data}")
    if (tables := Study("compare", Settings, _grid, _report).run(settings, folder, run)) is None:
        return
    data, scored_on = map(read_manifest(folder)["settings"].get, ("data", "scored_on"))
    if run.json:
        shown = {name: tables[name] for name in ("summary", "runs")}
        return print_json({"data": data, "scored_on": scored_on, "out": str(folder)} | shown)
    print_table(tables["summary"])
    if share := tables["summary"][0].get("test_in_training"):
        say(overlap_note(share))
    say(
        f"Means on the {scored_on} of {data}; sd is the spread over seeds."
        f" The tables and figure are in {folder}"
    )


def _checked(
    source: Source, choice: Choice, texts: str | None, classify: bool, n_seeds: int
) -> Settings:
    """Whatever a trial would refuse is refused here, before a folder is made."""
    data = source.split()
    names = tuple(dict.fromkeys(split_samplers(texts or _default_samplers(choice, classify))))
    if choice.classifies or not names:
        raise InputError("Name at least one sampler, and compare classifiers with --classify.")
    if classify:
        check_classes(data.train_labels)
        labels = np.asarray(data.train_labels)[drawn_by_weight(data.train, choice.seed)]
        if np.unique(labels, return_counts=True)[1].min() < 3:
            raise InputError(
                "The baselines tune themselves on three folds, so each class needs three rows."
            )
    elif choice.settings.get("patience") is not None:
        raise InputError(
            "compare draws its curves on the test rows, so it cannot stop early on them."
        )
    elif choice.settings.get("n_updates") == 0:
        raise InputError("compare needs at least one update.")
    for name in names:
        if resolve(sampler := from_command_line(name)).abilities.paid:
            raise InputError(
                "compare runs many fits and keeps no checkpoints. On a paid solver, use train."
            )
        for kind in _CLASSIFIERS if classify else (choice.model,):
            model = replace(choice, model=kind).build(sampler, data.train, data.train_labels)
            model.rehearse(data.train, data.train_labels, data.test, data.test_labels)
    scored_on = "training rows" if data.test is data.train else "test rows"
    plain = asdict(source.from_anywhere()), asdict(choice)
    return Settings(data.name, scored_on, *plain, names, classify, n_seeds)


def _grid(s: Settings) -> Iterator[Trial]:
    seeds = range(s.choice["seed"], s.choice["seed"] + s.n_seeds)
    for kind in _CLASSIFIERS if s.classify else (s.choice["model"],):
        for name in s.samplers:
            for seed in seeds:
                own: Plain = {"choice": s.choice | {"model": kind, "seed": seed}, "sampler": name}
                yield Trial(classifier if s.classify else machine, 5, source=s.source, **own)
    if s.classify:
        for name in BASELINES:
            yield from (Trial(baseline, 5, source=s.source, model=name, seed=k) for k in seeds)
    else:
        yield Trial(independent, source=s.source, choice=s.choice, sampler=s.samplers[0])


def _default_samplers(choice: Choice, classify: bool) -> str:
    """Each annealer with and without a population, and a population with no annealer."""
    quantum = choice.settings.get("gamma", choice.model == "qbm")
    annealers = ["sqa"] if quantum else ["sa"] if classify else ["neal", "sa"]
    both_ways = [text for name in annealers for text in (name, f"{name}:population=false")]
    return ",".join([*both_ways, "population", *["gibbs"] * (not (quantum or classify))])


def _data(source: Plain) -> Dataset:
    with warnings.catch_warnings(action="ignore"):  # they were shown when it was checked
        return Source(**with_tuples(source)).split()


def _model(choice: Plain, sampler: str, data: Dataset) -> Any:
    chosen = replace(Choice(**choice), settings=with_tuples(choice["settings"]))
    return chosen.build(from_command_line(sampler), data.train)


def _warmed_up(model: Any, data: Dataset) -> Any:
    """Compiling the kernels is no part of a fit's CPU time."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        clone(model).set_params(n_updates=2).fit(data.train, data.train_labels)
    return model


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
    checked = [name for name in ("final_check", "moment_miss") if name in history]
    return found | history.iloc[-1][checked].to_dict() if checked else found


def machine(source: Plain, choice: Plain, sampler: str) -> Output:
    data = _data(source)
    model = _warmed_up(_model(choice, sampler, data), data)
    account, history = _fit(model, data.train, validation=data.test), model.history_
    curve = history.dropna(subset="validation").rename(columns={"validation": "log_likelihood"})
    row = {"sampler": sampler, "seed": choice["seed"]} | _score(model, data, source) | account
    arrays = {name: curve[name].tolist() for name in _CURVE} | pictures(model)
    return Output(row | {"cpu_seconds": history["cpu_seconds"].max()}, arrays)


def classifier(source: Plain, choice: Plain, sampler: str) -> dict[str, Any]:
    data = _data(source)
    found = _timed(_warmed_up(_model(choice, sampler, data), data), data, source)
    return {"model": f"{choice['model']} ({sampler})", "seed": choice["seed"]} | found


def baseline(source: Plain, model: str, seed: int) -> dict[str, Any]:
    return {"model": model, "seed": seed} | _timed(Baseline(model, seed), _data(source), source)


def independent(source: Plain, choice: Plain, sampler: str) -> Output:
    """The score of independent columns in the model's encoding, and the shape of its pictures."""
    data = _data(source)
    started = _model(choice, sampler, data).rehearse(data.train)
    train, test = (started._read(part, None, reset=False) for part in (data.train, data.test))
    log_terms = np.broadcast_to(test.log_terms, test.rows.n_rows)
    found = independent_baseline(train.rows, test.rows).value
    found += float(np.average(log_terms, weights=test.rows.weights))
    shape = data.image_shape if started.encoding_ is None else None
    row = {"sampler": "independent units", "log_likelihood": found, "method": "exact"}
    return Output(row, {"shape": shape or ()})


def _score(model: Any, data: Dataset, source: Plain) -> dict[str, Any]:
    return score_on_test(model, data, Source(**source).split_distinct)


def _timed(model: Any, data: Dataset, source: Plain) -> dict[str, Any]:
    started = time.process_time()
    account = _fit(model, data.train, data.train_labels)
    seconds = time.process_time() - started
    return _score(model, data, source) | account | {"cpu_seconds": seconds}


def _summary(table: pd.DataFrame, by: str, value: str) -> pd.DataFrame:
    columns = {value: (value, "mean"), "sd": (value, "std"), "seeds": (value, "count")}
    columns |= {name: (name, "mean") for name in _AVERAGED if name in table}
    grouped = table.groupby(by, sort=False)
    summary = grouped.agg(**columns, statistics=("statistics", "first"))
    if "final_check" in table:  # every outcome that any seed had
        summary["final_check"] = grouped["final_check"].agg(
            lambda o: ", ".join(o.dropna().unique())
        )
    return summary.reset_index()


def _report(settings: Settings, results: Results) -> Iterator[tuple[str, Any]]:
    fits = [trial for trial in results.trials if trial.name != "independent"]
    table = pd.concat([trial.rows for trial in fits], ignore_index=True)
    if settings.classify:
        yield "compare", plots.accuracy(table, f"Classifiers on {settings.data}")
        yield "summary", _summary(table, "model", "accuracy")
        yield "runs", table
        return
    (last,), runs = results.where("independent"), list(zip(fits, table.itertuples(), strict=True))
    curves = pd.concat(
        pd.DataFrame({k: fit.arrays[k] for k in _CURVE}).assign(sampler=run.sampler, seed=run.seed)
        for fit, run in runs
    )
    drawn = {
        run.sampler: {name: array for name, array in fit.arrays.items() if name not in _CURVE}
        for fit, run in runs
        if run.seed == settings.choice["seed"]
    }
    level, shape = last.rows["log_likelihood"].item(), tuple(last.arrays["shape"]) or None
    yield "compare", plots.comparison(curves, level, drawn, f"Samplers on {settings.data}", shape)
    how = table.groupby("sampler").agg(method=("method", "first"), converged=("converged", "all"))
    summary = _summary(table, "sampler", "log_likelihood").join(how, on="sampler")
    yield "summary", pd.concat([summary, last.rows], ignore_index=True)
    yield "runs", table
    yield "curves", curves
