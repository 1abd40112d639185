"""A data set's name or a user's file, as training and test rows."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from qbm.data.arrays import named_parts
from qbm.data.datasets import DATASETS, Dataset
from qbm.data.files import as_table, has_no_names, matched, read_file
from qbm.data.learning_columns import identifiers
from qbm.data.levels import Reading
from qbm.data.rows import Rows
from qbm.data.splitting import with_test, with_validation
from qbm.data.weights import COUNTS, split_weights, weighted_by
from qbm.support.errors import InputError, check_number, unknown
from qbm.support.files import PathLike

_SUSPICIOUSLY_WIDE = 10  # columns for each row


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
    weights: str | None = None
    split_distinct: bool = False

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
        if name == self.weights:
            return "auto"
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
            if self.label or self.ignore or self.categorical or self.test or self.weights:
                raise InputError(
                    f"{self.data} has its own labels and test rows; those options are for files."
                )
            return DATASETS[self.data](self.data)
        check_number("The test fraction", self.test_fraction, high=0.9)
        parts = self.read()
        shape = parts["x"].shape[1:] if parts["x"].ndim == 3 else None
        train, labels = self._chosen(parts["x"], parts.get("y"))
        if shape is None and not self.transpose:
            _warn_if_wide(train)
        valid, valid_labels = (
            self._like(train, parts, "_valid") if "x_valid" in parts else [None] * 2
        )
        test, test_labels = train, labels
        if self.test:
            test, test_labels = self.rows_like(train, self.test, "_test")
        elif "x_test" in parts:
            test, test_labels = self._like(train, parts, "_test")
        name = Path(self.data).stem
        data = Dataset(name, train, test, labels, test_labels, shape, valid, valid_labels)
        if test is not train or not self.test_fraction:
            return data
        return with_test(data, self.test_fraction, self.split_seed, self.split_distinct)

    def rows_like(self, train: Any, path: str, part: str) -> tuple[Any, Any]:
        """The rows and labels of a further file: its `part` if it has one, or else all."""

        def reading(name: str) -> Reading:
            if not isinstance(train, pd.DataFrame) or name in (self.label, self.weights, COUNTS):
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
        columns = split_weights(train)[0].columns
        table = matched(as_table(rows), columns, [*self.ignore, self.label, self.weights])
        kept = {*columns, self.label, self.weights} | ({COUNTS} - {*self.ignore})
        return replace(self, ignore=tuple(set(table) - kept))._chosen(table, labels)

    def _chosen(self, rows: Any, labels: Any) -> tuple[Any, Any]:
        """The rows without the label and the ignored columns, and the labels. Weights stay."""
        if not isinstance(rows, pd.DataFrame):
            rows = rows.reshape(len(rows), -1)
            by_name = self.label or self.ignore or self.categorical or self.weights
            if Rows(rows).is_in_unit_range and not (by_name or self.drop_missing):
                return rows, labels
        table = as_table(rows)
        if table.columns.has_duplicates:
            raise InputError(
                f"Two columns are named {table.columns[table.columns.duplicated()][0]!r}."
            )
        every = list(self.categorical) == ["all"] and "all" not in table
        categorical = () if every else self.categorical
        for name in (*self.ignore, *categorical, *([self.label] if self.label else [])):
            if name not in table:
                raise unknown("column", name, table.columns)
        if self.weights and self.weights == self.label:
            raise InputError(f"Column {self.label!r} cannot be both the label and the weights.")
        if COUNTS in self.ignore and not self.weights:
            warnings.warn(f"{COUNTS} is ignored, so each row counts only once.", stacklevel=2)
        table = weighted_by(table, self.weights)
        table = table.drop(columns=list({*self.ignore} - {self.label, self.weights}))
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
        if self.label:
            labels = table.pop(self.label)
        features = split_weights(table)[0]
        if every:
            return table.astype(_all_categorical(features)), labels
        return table.astype({name: "category" for name in categorical if name in features}), labels


def _all_categorical(table: pd.DataFrame) -> dict[str, Any]:
    """The columns' types. A matrix of numbers holds Potts states, which every site may take."""
    names = table.columns.drop(identifiers(table))
    if has_no_names(table) and table.select_dtypes(exclude="number").empty:
        states = pd.Series(table.to_numpy().ravel()).dropna().drop_duplicates().sort_values()
        return dict.fromkeys(names, pd.CategoricalDtype(states.tolist()))
    return dict.fromkeys(names, "category")


def _warn_if_wide(rows: Any) -> None:
    n_rows, width = rows.shape
    sequences = isinstance(rows, pd.DataFrame) and not rows.select_dtypes("category").empty
    if width > _SUSPICIOUSLY_WIDE * n_rows and not sequences:
        warnings.warn(
            f"The data has {n_rows:,} rows and {width:,} columns. If each column is one example,"
            " pass --transpose.",
            stacklevel=2,
        )


def check_labels(table: pd.DataFrame, label: str | None) -> None:
    if label and (missing := table[label].isna().to_numpy()).any():
        raise InputError(
            f"Row {table.index[missing.argmax()]}, column {label!r} is missing, one of"
            f" {missing.sum():,} missing labels. Drop such rows (--drop-missing), or fill them in."
        )


def load(
    name: PathLike, validation: float = 0.0, label: str | None = None, split_distinct: bool = False
) -> Dataset:
    """A `Dataset`, by its name or from a file.

    Parameters
    ----------
    name
        A key of `DATASETS`; or a file, with a fifth of its rows to test unless it has its own.
    validation
        If there are no validation rows, this share of the training rows become those.
    label
        A table's column of labels.
    split_distinct
        Whether equal rows stay on one side of a split, so that every row held out is new.

    Examples
    --------
    >>> qbm.data.load("digits", validation=0.2).validation.shape
    (300, 64)
    """
    check_number("validation", validation, high=0.9)
    data = Source(str(name), label, split_distinct=split_distinct).split()
    if not validation or data.validation is not None:
        return data
    return with_validation(data, validation, 1, split_distinct)
