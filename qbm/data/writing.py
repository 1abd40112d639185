"""Writing a table in the format that its file's name asks for."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

from qbm.support.errors import InputError, check_choice
from qbm.support.files import PathLike, atomic_write
from qbm.support.spreadsheets import write_csv, write_xlsx

_WRITTEN = (".csv", ".tsv", ".xlsx", ".parquet", ".npy")


def check_writable(path: PathLike, overwrite: bool) -> None:
    check_choice("file type", Path(path).suffix.lower(), _WRITTEN)
    if Path(path).exists() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or pass --overwrite.")
    if Path(path).suffix.lower() == ".xlsx" and zipfile.is_zipfile(path):
        import openpyxl

        with Path(path).open("rb") as stream:
            if len(openpyxl.load_workbook(stream, read_only=True).sheetnames) > 1:
                raise InputError(
                    f"{path} has several sheets, which would be lost. Choose another name."
                )


def write_file(path: PathLike, table: pd.DataFrame) -> None:
    kind = Path(path).suffix.lower()
    if kind in (".csv", ".tsv"):
        return write_csv(path, table)
    if kind == ".xlsx":
        return write_xlsx(path, table)
    if kind == ".npy" and table.to_numpy().dtype.hasobject:
        raise InputError(
            "An npy file holds only numbers. Write these rows as .csv, .xlsx or .parquet."
        )
    with atomic_write(path) as file:
        if kind == ".npy":
            np.save(file, table.to_numpy())
        else:  # a Parquet column has one type
            mixed = [c for c in table if pd.api.types.infer_dtype(table[c]).startswith("mixed")]
            table.astype(dict.fromkeys(mixed, "string")).to_parquet(file, index=False)
