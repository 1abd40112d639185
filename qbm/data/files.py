"""Opening a user's file: its format, its limit, and its reader, which is imported only then."""

import bz2
import gzip
import io
import json
import lzma
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from qbm.data.arrays import IDX_TYPES, check_cells, read_idx, read_matlab
from qbm.data.levels import Reading
from qbm.data.weights import sample_table
from qbm.ising import Array
from qbm.support.errors import InputError, check_choice
from qbm.support.files import PathLike
from qbm.support.progress import progress_bar

MAX_TEXT_BYTES = 2**30  # unpacked
MAX_ARRAY_BYTES = 16 * 2**30
_SYNONYMS = {".pq": ".parquet", ".xlsm": ".xlsx"}
_DAMAGE = (ValueError, OSError, KeyError, EOFError, SyntaxError, zipfile.BadZipFile, zlib.error)
_TO_CSV = "pandas.{}(FILE).to_csv('data.csv', index=False)"
_CONVERSIONS = {
    ".xls .ods .xlsb .numbers": "open it in a spreadsheet, and save it as xlsx or CSV",
    ".h5 .hdf5 .hdf .nc .h5ad": "numpy.save('data.npy', h5py.File(FILE)[NAME][:])",
    ".pkl .pickle .joblib .pt .pth": "loading it can run code, so do that yourself if you trust"
    " it, and keep its arrays with numpy.savez",
    ".json .jsonl .ndjson": _TO_CSV.format("read_json"),
    ".feather .arrow": _TO_CSV.format("read_feather"),
    ".dta": _TO_CSV.format("read_stata"),
    ".sav": _TO_CSV.format("read_spss"),
    ".sas7bdat": _TO_CSV.format("read_sas"),
    ".xml .html": "read it with pandas.read_xml or read_html, and save it with to_csv",
    ".arff": "pandas.DataFrame(scipy.io.arff.loadarff(FILE)[0]).to_csv('data.csv', index=False)",
    ".rds .rdata .rda": "in R, write.csv(table, 'data.csv', row.names = FALSE)",
    ".vcf .bcf .bed": "export a table of genotypes, as plink --recode A does",
    ".sto .stockholm .aln .clustal .phy .nex .fastq": "save it as aligned FASTA",
    ".zip .tar .tgz .7z .rar .zst": "unpack it",
    ".png .jpg .jpeg .tif .tiff": "stack the images in an array, and keep it with numpy.save",
}


def _only_member(file: Path, mode: str) -> Any:
    with zipfile.ZipFile(file) as archive:
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX/" not in n]
        if len(names) != 1:
            raise InputError(f"It holds {len(names)} files. Unpack it, and name one.")
        try:
            return archive.open(names[0])
        except RuntimeError as error:  # a password, or a method that Python lacks
            raise InputError(f"Unpack it first: {error}.") from error


_PACKED: dict[str, Any] = {
    ".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _only_member,
}  # fmt: skip


def read_file(
    path: PathLike,
    header: bool | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    reading: Callable[[str], Reading] = lambda name: "auto",
    separator: str | None = None,
) -> Any:
    """A DataFrame indexed by row number or, from a file of arrays, a dictionary of them.

    Parameters
    ----------
    path
        A text, xlsx, Parquet, NumPy, MATLAB or IDX file, or a sample set in JSON, any of which may
        be packed; or a folder of Parquet files.
    header, decimal, sheet, separator
        Needed only where the file is ambiguous, which an error then says.
    reading
        Says, by its name, how a column is read: "auto", "text", "names" or "verbatim".

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("doses.csv").write_text("ward;dose\\neast;1,5\\nwest;2,25\\n")
    >>> qbm.data.read_file("doses.csv")["dose"].tolist()
    [1.5, 2.25]
    """
    separator = {"tab": "\t", r"\t": "\t", "space": " "}.get(separator or "", separator)
    check_choice("decimal mark", decimal, (None, ".", ","))
    check_choice("separator", separator, (None, ",", ";", "|", "\t", " "))
    if not (file := Path(path)).exists():
        raise InputError(f"There is no file at {file}.")
    try:
        with progress_bar(f"Reading {file.name}"):
            return _read(file, header, decimal, sheet, reading, separator)
    except InputError as error:
        raise InputError(f"{file}: {error}") from error
    except MemoryError as error:
        raise MemoryError(f"{file} does not fit. Read a part of it.") from error
    except PermissionError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from error
    except (*_DAMAGE, lzma.LZMAError) as error:
        kind = "".join(file.suffixes[-2:]) or "such"
        raise InputError(
            f"{file} is damaged, or is no {kind} file of numbers and text: {error}"
        ) from error


def _kind(file: Path) -> str:
    name = file.stem if file.suffix.lower() in _PACKED else file.name
    if file.suffix.lower() == ".zip":
        with _opened(file) as member:
            name = member.name
    suffix = Path(name).suffix.lower()
    return _SYNONYMS.get(suffix, suffix)


def _read(
    file: Path, header: bool | None, decimal: str | None, sheet: str | None,
    reading: Callable[[str], Reading], separator: str | None,
) -> Any:  # fmt: skip
    if file.is_dir():
        return _parquet(file, reading)
    packed, kind = file.suffix.lower() in _PACKED, _kind(file)
    if kind == ".json" and b'"SampleSet"' in (text := _unpacked(file)):
        return _sample_set(json.loads(text))
    for kinds, remedy in _CONVERSIONS.items():
        if kind in kinds.split():
            raise InputError(f"qbm cannot read {kind} files. To convert it: {remedy}.")
    if kind not in (".npy", ".npz", ".mat", ".xlsx", ".parquet"):
        if _is_idx(file):
            return _idx_with_labels(file)
        from qbm.data.text import read_text

        return read_text(lambda: _unpacked(file), kind, header, decimal, separator, reading)
    with io.BytesIO(_unpacked(file)) if packed else file.open("rb") as stream:
        _check_size(stream, kind)
        if kind == ".xlsx":
            from qbm.data.workbooks import read_workbook

            return read_workbook(stream, sheet, header, decimal, reading)
        if kind in (".mat", ".parquet"):
            return read_matlab(stream) if kind == ".mat" else _parquet(stream, reading)
        found = np.load(stream) if packed else np.load(file, mmap_mode="r")
        return {"X": found} if isinstance(found, np.ndarray) else dict(found)


def _opened(file: Path) -> Any:
    return _PACKED.get(file.suffix.lower(), open)(file, "rb")


def _refuse_above(size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"It holds more than {limit >> 30} GiB unpacked, which is the limit.")


def _unpacked(file: Path) -> bytes:
    _refuse_above(file.stat().st_size, MAX_TEXT_BYTES)
    with _opened(file) as stream:
        data = stream.read(MAX_TEXT_BYTES + 1)
    _refuse_above(len(data), MAX_TEXT_BYTES)
    return data


def _check_size(stream: Any, kind: str) -> None:
    size = stream.seek(0, io.SEEK_END)
    if kind in (".xlsx", ".npz"):
        size = sum(member.file_size for member in zipfile.ZipFile(stream).infolist())
    _refuse_above(size, MAX_TEXT_BYTES if kind == ".xlsx" else MAX_ARRAY_BYTES)
    stream.seek(0)


def _is_idx(file: Path) -> bool:
    with _opened(file) as stream:
        magic = stream.read(4).ljust(4, b"\0")
    return magic[:2] == b"\0\0" and magic[2] in IDX_TYPES and magic[3] > 0


def _idx_with_labels(file: Path) -> dict[str, Array]:
    """MNIST and its kin keep them in a second file of a like name."""
    beside = file.with_name(re.sub(r"images([-._])idx3", r"labels\1idx1", file.name))
    files = {"X": file} | ({"y": beside} if beside != file and beside.is_file() else {})
    return {name: read_idx(_unpacked(path)) for name, path in files.items()}


def _sample_set(stored: Any) -> pd.DataFrame:
    try:
        table = sample_table(stored)
    except (TypeError, AttributeError, IndexError) as error:
        raise ValueError(error) from error
    if table is stored:
        raise InputError("It must hold one sample set, and no more: json.dump(to_serializable()).")
    return table


def _parquet(source: Any, reading: Callable[[str], Reading]) -> pd.DataFrame:
    from pyarrow import parquet, types

    about = parquet.ParquetDataset(source)
    check_cells((sum(part.count_rows() for part in about.fragments), len(about.schema)))
    for column in about.schema:
        if types.is_nested(column.type) and reading(column.name) != "verbatim":
            raise InputError(
                f"Column {column.name!r} has several values in a cell ({column.type}). Give each"
                " a column of its own, or leave it out (--ignore)."
            )
    table = pd.read_parquet(source).rename(columns=str)
    table = table.reset_index(drop=not any(table.index.names))
    return table.set_axis(range(1, len(table) + 1))


def as_table(rows: Array | pd.DataFrame) -> pd.DataFrame:
    """An array's columns are named as those of a file without a header."""
    if isinstance(rows, pd.DataFrame):
        return rows
    rows = rows.reshape(len(rows), -1)
    return pd.DataFrame(
        rows, range(1, len(rows) + 1), [f"column{k + 1}" for k in range(rows.shape[1])]
    )


def has_no_names(table: pd.DataFrame) -> bool:
    return all(re.fullmatch(r"(column|site)\d+|sequence_id", name) for name in table)


def matched(table: pd.DataFrame, columns: Iterable[str], others: Iterable[Any]) -> pd.DataFrame:
    """A further file's table, for a model of these `columns`. `others` may be there too."""
    known = {*(columns := list(columns)), *others}
    extra = [name for name in table if name not in known]
    if table.attrs.get("omits_zeros"):
        if extra:
            warnings.warn(
                f"Training had no {', '.join(extra[:5])}, which is ignored.", stacklevel=2
            )
        absent = [name for name in columns if name not in table and name.startswith("feature")]
        return table.reindex(columns=[*table, *absent], fill_value=0.0)
    # Columns that have no names match by place, so an extra one may have shifted the others.
    absent = [name for name in columns if name not in table and name != "sequence_id"]
    if not (has_no_names(table) and (extra or absent)):
        return table
    found = f"The data has {table.shape[1]} columns without names"
    if len(table) == len(columns) != table.shape[1]:
        found += " (if each is one example, pass --transpose)"
    if absent:
        raise InputError(f"{found}, but training had {len(columns)}, with {absent[0]!r}.")
    raise InputError(
        f"{found}, and training had no {extra[0]}. If the others are in their places, pass"
        f" --ignore {','.join(extra[:5])}."
    )
