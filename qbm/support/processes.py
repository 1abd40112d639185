"""Worker processes that end with their parent."""

import os
import threading
import time

import joblib


def _end_with(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    if os.name == "posix":  # elsewhere an orphan keeps its parent's number
        threading.Thread(target=watch, daemon=True).start()


def parallel(n_jobs: int, return_as: str = "list") -> joblib.Parallel:
    """After a SIGKILL, joblib's own workers would go on, and could go on spending QPU time."""
    return joblib.Parallel(
        n_jobs, return_as=return_as, batch_size=1, initializer=_end_with, initargs=(os.getpid(),)
    )
