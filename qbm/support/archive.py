"""The `.qbm` file: a NumPy `.npz` of arrays, with versioned settings as JSON and no pickle."""

import json
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import qbm
from qbm.support.errors import InputError
from qbm.support.files import PathLike, atomic_write, to_json
from qbm.support.state import State

FORMAT_VERSION = 4
MODEL_FILE, CHECKPOINT_FILE = "model.qbm", "checkpoint.qbm"
MAX_BYTES = 16 * 2**30
_HEADER = "header.json"


class Archive(NamedTuple):
    kind: str
    settings: dict[str, Any]
    arrays: State
    format: int


def write_archive(path: PathLike, kind: str, settings: dict[str, Any], arrays: State) -> None:
    header = {
        "format": FORMAT_VERSION,
        "written_by": qbm.__version__,
        "kind": kind,
        "settings": settings,
        "arrays": sorted(arrays),
    }
    try:
        text = to_json(header)
    except TypeError as error:
        raise InputError(f"The model cannot be saved, because {error}.") from error
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_HEADER, text)
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def model_file(path: PathLike) -> Path:
    """The file itself; or a run folder's finished model, else its last checkpoint."""
    if (file := Path(path)).is_file():
        return file
    if not file.is_dir():
        raise InputError(f"There is no model file at {path}.")
    for name in (MODEL_FILE, CHECKPOINT_FILE):
        if (file / name).exists():
            return file / name
    raise InputError(f"The folder {path} holds no {MODEL_FILE} or {CHECKPOINT_FILE}.")


def read_archive(path: PathLike) -> Archive:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise InputError(f"{path} unpacks to more than the limit of {MAX_BYTES >> 30} GiB.")
            if bad := archive.testzip():
                raise ValueError(f"{bad} fails its checksum")
            header = json.loads(archive.read(_HEADER))
            if header["format"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format {header['format']}, and this release reads up to"
                    f" {FORMAT_VERSION}. Upgrade qbm to {header['written_by']} or later."
                )
            arrays = {
                name: np.lib.format.read_array(archive.open(f"{name}.npy"), allow_pickle=False)
                for name in header["arrays"]
            }
            return Archive(header["kind"], header["settings"], arrays, header["format"])
    except (InputError, PermissionError, MemoryError):
        raise
    except Exception as error:  # zipfile and NumPy report damage by a dozen kinds of error
        raise damaged(path, error) from error


def damaged(path: PathLike, cause: object) -> InputError:
    return InputError(f"{path} is damaged, or is not a qbm model file ({cause}).")
