"""`qbm evaluate`, `sample`, `predict` and `impute`: questions to a stored model."""

import json
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

import qbm
from qbm.cli.checks import RUN_FILE
from qbm.cli.scores import score
from qbm.data.files import as_table, matched
from qbm.data.levels import Reading, is_missing
from qbm.data.sources import Source, check_labels
from qbm.data.weights import COUNTS, weighted_by
from qbm.data.writing import check_writable, write_file
from qbm.estimators.base import Estimator
from qbm.support.archive import model_file
from qbm.support.console import print_json, print_table, say
from qbm.support.errors import InputError, unknown
from qbm.support.files import read_json
from qbm.support.progress import progress_bar
from qbm.support.spreadsheets import to_csv


@dataclass(frozen=True)
class Output:
    file: Path | None
    overwrite: bool
    as_json: bool

    def __post_init__(self) -> None:
        if self.file:
            check_writable(self.file, self.overwrite)

    def write(self, table: pd.DataFrame) -> None:
        if self.file:
            with progress_bar(f"Writing {self.file.name}"):
                write_file(self.file, table)
            say(f"Wrote {len(table):,} rows to {self.file}")
        if self.as_json:
            rows = json.loads(
                table.to_json(orient="records", double_precision=15, date_format="iso")
            )
            print_json({"out": str(self.file)} if self.file else {"rows": rows})
        elif not self.file:
            sys.stdout.write(to_csv(table))


def open_model(path: Path, classifier: bool | None = None) -> Any:
    model = qbm.load(path)
    if not isinstance(model, Estimator):
        raise InputError(f"{path} holds an agent. Open it in Python, with qbm.load.")
    if not model.__sklearn_is_fitted__():
        raise InputError(
            f"The run in {path} stopped during pre-training. Finish it with train --resume."
        )
    if classifier not in (None, is_classifier(model)):
        needed = (
            "a classifier (train with --label)"
            if classifier
            else "a generative model (train without --label)"
        )
        raise InputError(f"This command needs {needed}, not the {type(model).__name__} in {path}.")
    if not model.finished_:
        say(f"Warning: {path} is a checkpoint of a run that has not finished.")
    return model


def _is_named(model: Any) -> bool:
    return hasattr(model, "feature_names_in_")


def _read(model: Any, source: Source, label: str | None = None) -> tuple[Any, Any, str]:
    """The rows, any labels that come apart from them, and which rows they are."""
    if source.is_named:
        data = source.split()
        return data.test, data.test_labels, "test rows"
    columns = (
        {column.name: column for column in model.encoding_.columns} if _is_named(model) else {}
    )

    def reading(name: str) -> Reading:
        if name in (label, source.weights, COUNTS) or not columns:
            return "auto"
        if name not in columns or columns[name].kind == "identifier":
            return "verbatim"
        # A column that was text in training is text now, even if these rows have only digits in it.
        named = any(map(is_missing, columns[name].values))
        return "names" if named else "text" if columns[name].is_text else "auto"

    parts = source.read(reading=reading)
    part = "_test" if "x_test" in parts else ""
    rows = parts[f"x{part}"]
    rows = rows if isinstance(rows, pd.DataFrame) else rows.reshape(len(rows), -1)
    if columns or source.label or source.drop_missing or source.weights:
        rows = as_table(rows)
    if columns:
        others = [*source.ignore, source.weights, label, getattr(model, "label_name_", "")]
        rows = matched(rows, columns, others)
    which = "X_test" if part else "all rows of the file, training rows too if it holds them"
    return rows, parts.get(f"y{part}"), which


def _weights_of_run(path: Path) -> str | None:
    """The column that --weights named in training, if the model lies in its run's folder."""
    record = model_file(path).with_name(RUN_FILE)
    return read_json(record).get("source", {}).get("weights") if record.is_file() else None


def evaluate(path: Path, source: Source, method: str, n_steps: int | None, output: Output) -> None:
    model = open_model(path, classifier=False if output.file else None)
    if output.file and (method != "auto" or n_steps):
        raise InputError(
            "Each row is scored by the default method: leave out --method and --steps."
        )
    asked = source.weights
    if not (asked or source.is_named or _weights_of_run(path) in source.ignore):
        source = replace(source, weights=_weights_of_run(path))
    label = source.label or getattr(model, "label_name_", None)
    rows, labels, scored_on = _read(model, source, label)
    if isinstance(rows, pd.DataFrame):
        used = (
            [column.name for column, _ in model.encoding_.used] if _is_named(model) else list(rows)
        )
        if label and label not in rows:
            raise unknown("column", label, rows.columns)
        needed = rows[[name for name in rows if name in used or name == label]]
        whole = needed.notna().all(axis=1).to_numpy() | (not source.drop_missing)
        check_labels(needed[whole], label)
        labels = rows[label] if label else labels
        rows, labels = (
            rows[whole].drop(columns=label or []),
            None if labels is None else labels[whole],
        )
        if rows.empty:
            raise InputError("Every row has a missing cell.")
    weighted = rows
    if isinstance(rows, pd.DataFrame):
        if COUNTS in source.ignore and not asked:
            weighted = rows.drop(columns=COUNTS, errors="ignore")
        if asked or source.weights in rows:
            weighted = weighted_by(weighted, source.weights)
    result = score(model, weighted, labels, method=method, n_steps=n_steps)
    if output.file:
        scores = {"log_likelihood": model.score_samples(weighted)}
        replace(output, as_json=False).write(_beside(rows, scores))
    result["scored_on"] = scored_on
    print_json(result) if output.as_json else print_table([result])


def sample(
    path: Path, n_samples: int, seed: int | None, texts: list[str], beta: float,
    sampler: str | None, output: Output,
) -> None:  # fmt: skip
    model, given = open_model(path), dict[str, Any]()
    if not hasattr(model, "sample"):
        raise InputError(f"The {type(model).__name__} in {path} has no model of rows.")
    # Without names, columns are called as this command prints them.
    places = {f"column{k + 1}": str(k) for k in range(model.n_features_in_) if not _is_named(model)}
    for name, equals, value in (map(str.strip, text.partition("=")) for text in texts):
        if not (equals and value) or places.get(name, name) in given:
            raise InputError(f"Write --given once for each column, as in --given {name}=VALUE.")
        if places and name not in (*places, getattr(model, "label_name_", None) or "label"):
            raise unknown("column", name, places)
        given[places.get(name, name)] = value
    row: Any = given
    if places and not is_classifier(model):  # a graph's labels need not be the places
        row = [given.get(place, np.nan) for place in places.values()]
    output.write(as_table(model.sample(n_samples, seed, given=row, beta=beta, sampler=sampler)))


def predict(path: Path, source: Source, output: Output) -> None:
    model = open_model(path, classifier=True)
    rows = _read(model, source)[0]
    probabilities, name = model.predict_proba(rows), model.label_name_ or "label"
    answers = {f"predicted {name}": model.classes_[probabilities.argmax(axis=1)]}
    answers |= {
        f"P({level})": column for level, column in zip(model.classes_, probabilities.T, strict=True)
    }
    output.write(_beside(rows, answers))


def _beside(rows: Any, answers: dict[str, Any]) -> pd.DataFrame:
    table = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(index=np.arange(len(rows)))
    if taken := answers.keys() & set(table):
        raise InputError(
            f"The file already has a column {min(taken)!r}. Rename it, so that it is not lost."
        )
    return table.assign(**answers)


def impute(
    path: Path, source: Source, n_draws: int | None, seed: int | None, output: Output
) -> None:
    model = open_model(path, classifier=False)
    rows = _read(model, source)[0]
    if n_draws and "draw" in getattr(rows, "columns", ()):
        raise InputError("The file already has a column 'draw'. Rename it, so that it is not lost.")
    if COUNTS in getattr(rows, "columns", ()) and not _is_named(model):
        raise InputError(f"This model's columns have no names, so give it a file without {COUNTS}.")
    found = model.complete(rows, n_draws, seed)
    tables = [
        pd.DataFrame(table, columns=rows.columns)
        if isinstance(rows, pd.DataFrame)
        else as_table(table)
        for table in (found if n_draws else [found])
    ]
    n_before, n_after = (int(np.sum(np.asarray(pd.isna(table)))) for table in (rows, tables[0]))
    left = f" {n_after:,} stay empty, in columns that the model does not use." * (n_after > 0)
    say(f"Filled {n_before - n_after:,} cells.{left}")
    numbered = [table.assign(draw=k) for k, table in enumerate(tables, 1)] if n_draws else tables
    output.write(pd.concat(numbered, ignore_index=True))
