"""A data set's name or a user's file, as training and test rows."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from qbm.data.arrays import named_parts
from qbm.data.datasets import DATASETS, Dataset
from qbm.data.files import as_table, matched, read_file
from qbm.data.levels import Reading
from qbm.data.rows import Rows
from qbm.ising import Array
from qbm.support.errors import InputError, check_number, unknown
from qbm.support.files import PathLike
from qbm.support.randomness import stream


@dataclass(frozen=True)
class Source:
    """The command line's options for data. See docs/data.md."""

    data: str
    label: str | None = None
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    drop_missing: bool = False
    test: str | None = None
    test_fraction: float = 0.2
    split_seed: int = 0
    header: bool | None = None
    decimal: str | None = None
    sheet: str | None = None
    separator: str | None = None
    transpose: bool = False

    @property
    def is_named(self) -> bool:
        if (
            self.data not in DATASETS
            and not Path(self.data).suffix
            and not Path(self.data).exists()
        ):
            raise unknown("data set", self.data, DATASETS)
        return self.data in DATASETS

    def from_anywhere(self) -> "Source":
        """With absolute paths."""
        data = self.data if self.is_named else str(Path(self.data).resolve())
        return replace(self, data=data, test=self.test and str(Path(self.test).resolve()))

    def _reading(self, name: str) -> Reading:
        return (
            "verbatim" if name in self.ignore else "names" if name in self.categorical else "auto"
        )

    def read(
        self, path: str | None = None, reading: Callable[[str], Reading] | None = None
    ) -> dict[str, Any]:
        """The file's parts: "x", and from a file of arrays perhaps those of `named_parts`."""
        path = path or self.data
        # The names of columns are those that they have after transposing.
        reading = (lambda name: "auto") if self.transpose else reading or self._reading
        content = read_file(path, self.header, self.decimal, self.sheet, reading, self.separator)
        try:
            if self.transpose and isinstance(content, pd.DataFrame):
                if not all(map(pd.api.types.is_numeric_dtype, content.dtypes)):
                    raise InputError("Only a matrix of numbers can be transposed.")
                return {"x": as_table(content.to_numpy(float, na_value=float("nan")).T)}
            if isinstance(content, pd.DataFrame):
                return {"x": content}
            return named_parts(content, self.sheet, self.transpose)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    def split(self) -> Dataset:
        """With a `test_fraction` of 0, the test rows are the training rows."""
        if self.is_named:
            if self.label or self.ignore or self.categorical or self.test:
                raise InputError(
                    f"{self.data} has its own labels and test rows; those options are for files."
                )
            return DATASETS[self.data](self.data)
        check_number("The test fraction", self.test_fraction, high=0.9)
        parts = self.read()
        shape = parts["x"].shape[1:] if parts["x"].ndim == 3 else None
        train, labels = self._chosen(parts["x"], parts.get("y"))
        valid, valid_labels = (
            self._like(train, parts, "_valid") if "x_valid" in parts else [None] * 2
        )
        if self.test:
            test, test_labels = self.rows_like(train, self.test, "_test")
        elif "x_test" in parts:
            test, test_labels = self._like(train, parts, "_test")
        elif self.test_fraction:
            (train, labels), (test, test_labels) = hold_out(
                train, labels, self.test_fraction, self.split_seed
            )
        else:
            test, test_labels = train, labels
        name = Path(self.data).stem
        return Dataset(name, train, test, labels, test_labels, shape, valid, valid_labels)

    def rows_like(self, train: Any, path: str, part: str) -> tuple[Any, Any]:
        """The rows and labels of a further file: its `part` if it has one, or else all."""

        def reading(name: str) -> Reading:
            if not isinstance(train, pd.DataFrame) or name == self.label:
                return self._reading(name)
            if name not in train:
                return "verbatim"
            text = self._reading(name) == "auto" and train[name].dtype.kind == "O"
            return "text" if text else self._reading(name)

        parts = self.read(path, reading)
        return self._like(train, parts, part if f"x{part}" in parts else "")

    def _like(self, train: Any, parts: dict[str, Any], part: str) -> tuple[Any, Any]:
        """Of these rows, only the columns of `train` and the label matter."""
        rows, labels = parts[f"x{part}"], parts.get(f"y{part}")
        if not isinstance(train, pd.DataFrame):
            return self._chosen(rows, labels)
        table = matched(as_table(rows), train, [*self.ignore, self.label])
        return replace(self, ignore=tuple(set(table) - {*train, self.label}))._chosen(table, labels)

    def _chosen(self, rows: Any, labels: Any) -> tuple[Any, Any]:
        """The rows without the label and the ignored columns, and the labels."""
        if not isinstance(rows, pd.DataFrame):
            rows = rows.reshape(len(rows), -1)
            if Rows(rows).is_in_unit_range and not (
                self.label or self.ignore or self.categorical or self.drop_missing
            ):
                return rows, labels
        table = as_table(rows)
        if table.columns.has_duplicates:
            raise InputError(
                f"Two columns are named {table.columns[table.columns.duplicated()][0]!r}."
            )
        for name in (*self.ignore, *self.categorical, *([self.label] if self.label else [])):
            if name not in table:
                raise unknown("column", name, table.columns)
        table = table.drop(columns=[name for name in self.ignore if name != self.label])
        if self.drop_missing and not (whole := table.notna().all(axis=1).to_numpy()).all():
            if not whole.any():
                raise InputError(
                    f"Every row has a missing cell, most often in {table.isna().sum().idxmax()!r}."
                )
            warnings.warn(
                f"{(~whole).sum():,} of {len(table):,} rows have a missing cell, and are left out.",
                stacklevel=2,
            )
            table, labels = table[whole], None if labels is None else labels[whole]
        check_labels(table, self.label)
        table = table.astype(
            {name: "category" for name in self.categorical if name in table and name != self.label}
        )
        return (
            (table.drop(columns=self.label), table[self.label]) if self.label else (table, labels)
        )


def check_labels(table: pd.DataFrame, label: str | None) -> None:
    if label and (missing := table[label].isna().to_numpy()).any():
        raise InputError(
            f"Row {table.index[missing.argmax()]}, column {label!r} is missing, one of"
            f" {missing.sum():,} missing labels. Drop such rows (--drop-missing), or fill them in."
        )


def hold_out(rows: Any, labels: Any, fraction: float, seed: int) -> list[tuple[Any, Any]]:
    """The rows and labels that are kept, then those held out. Each keeps the file's order."""
    n_rows = len(rows)
    n_held = max(1, round(fraction * n_rows))
    if n_held >= n_rows:
        raise InputError(f"{n_rows} row(s) are too few to hold some out. Pass --test-fraction 0.")
    held = stream(seed, "split").permutation(n_rows) < n_held

    def part(chosen: Array) -> tuple[Any, Any]:
        return rows[chosen], None if labels is None else labels[chosen]

    return [part(~held), part(held)]


def load(name: PathLike, validation: float = 0.0, label: str | None = None) -> Dataset:
    """A `Dataset`, by its name or from a file.

    Parameters
    ----------
    name
        A key of `DATASETS`; or a file, with a fifth of its rows to test unless it has its own.
    validation
        If there are no validation rows, this share of the training rows become those.
    label
        A table's column of labels.

    Examples
    --------
    >>> qbm.data.load("digits", validation=0.2).validation.shape
    (300, 64)
    """
    check_number("validation", validation, high=0.9)
    data = Source(str(name), label).split()
    if not validation or data.validation is not None:
        return data
    (train, labels), (held, held_labels) = hold_out(data.train, data.train_labels, validation, 1)
    return replace(
        data, train=train, train_labels=labels, validation=held, validation_labels=held_labels
    )
