"""Running jobs on this machine's cores, or on a Dask cluster, with the same results."""

import time
import traceback
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd

from qbm.study.inputs import files_read
from qbm.study.trials import Output, Trial
from qbm.support.compute import serial_blas
from qbm.support.errors import InputError, QBMError
from qbm.support.files import to_json
from qbm.support.processes import parallel


class Outcome(NamedTuple):
    """`columns` holds the trial's rows, column by column. `error` is empty on success."""

    key: str
    columns: dict[str, list[Any]]
    arrays: dict[str, Any]
    cpu_seconds: float
    error: str = ""
    files: dict[str, str] | None = None


def attempt(key: str, function: Any, settings: dict[str, Any], named: set[str]) -> Outcome:
    started = time.process_time()
    try:
        with serial_blas(), files_read(named) as files:
            result = function(**settings)
        rows, arrays = result if isinstance(result, Output) else (result, {})
        columns = pd.DataFrame([rows] if isinstance(rows, dict) else rows).to_dict("list")
        arrays = {name: np.asarray(array) for name, array in arrays.items()}
        to_json(columns)  # what cannot be stored fails this trial, and not the study
        if any(array.dtype.hasobject for array in arrays.values()):
            raise InputError("A trial's arrays must hold numbers or text, not objects.")
    except Exception as error:
        cause = str(error) if isinstance(error, QBMError) else traceback.format_exc()
        return Outcome(key, {}, {}, 0.0, cause)
    return Outcome(key, columns, arrays, time.process_time() - started, files=files)


def _died(key: str, error: BaseException) -> Outcome:
    return Outcome(key, {}, {}, 0.0, f"Its process died, perhaps for lack of memory: {error}")


def on_cores(trials: list[Trial], n_jobs: int) -> Iterator[Outcome]:
    """Outcomes as they finish."""
    left = {t.key: joblib.delayed(attempt)(t.key, t.function, t.settings, t.files) for t in trials}
    try:
        for outcome in parallel(n_jobs, "generator_unordered")(list(left.values())):
            del left[outcome.key]
            yield outcome
    except BrokenExecutor:  # one death takes the pool with it, so the rest run one by one
        for key, job in left.items():
            try:
                yield from parallel(n_jobs)([job])
            except BrokenExecutor as error:
                yield _died(key, error)


def on_cluster(trials: list[Trial], address: str) -> Iterator[Outcome]:
    """Workers need qbm and any data, but no folder of ours: outcomes travel to the client."""
    try:
        import distributed
    except ImportError as error:
        raise InputError("--scheduler needs Dask: install qbm with the extra [cluster].") from error
    try:
        client = distributed.Client(address, timeout=15, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from error
    with client:
        keys = {
            client.submit(attempt, t.key, t.function, t.settings, t.files, pure=False): t.key
            for t in trials
        }
        for future in distributed.as_completed(keys, loop=client.loop):
            try:
                yield future.result()
            except Exception as error:
                yield _died(keys[future], error)
