"""One run of stages: how far it is, what it has spent, and the folder that keeps it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from qbm.samplers.account import JOURNAL_FILE, Account
from qbm.support.archive import CHECKPOINT_FILE, MODEL_FILE
from qbm.support.compute import serial_blas
from qbm.support.errors import InputError
from qbm.support.files import PathLike, lock_folder
from qbm.support.state import State, nest, unnest
from qbm.training.loop import Loop, Progress, Record
from qbm.training.stages import Stage


@dataclass
class Run:
    """`begun_with` holds the settings, and `fingerprint` the data, that a resumed run must have."""

    n_stages: int = 1
    progress: Progress = field(default_factory=Progress)
    account: Account = field(default_factory=Account)
    begun_with: dict[str, str] = field(default_factory=dict)
    fingerprint: str = ""
    folder: Path | None = None
    cache: dict[str, Any] = field(default_factory=dict)  # of what is found from a state; not saved

    @property
    def is_in_last_stage(self) -> bool:
        return len(self.progress.states) == self.n_stages

    @contextmanager
    def in_new_folder(self, folder: PathLike | None) -> Iterator[None]:
        with nullcontext() if folder is None else lock_folder(folder) as path:
            if path and ((path / MODEL_FILE).exists() or (path / CHECKPOINT_FILE).exists()):
                raise InputError(
                    f"{path} already holds a run, and nothing is overwritten. Choose another"
                    " folder, or resume that run."
                )
            self.folder = path and path.resolve()
            yield

    @contextmanager
    def in_its_folder(self) -> Iterator[None]:
        with lock_folder(self.folder) if self.folder else nullcontext() as path:
            if path and (path / MODEL_FILE).exists():
                raise InputError(f"The run in {path} has finished since it was loaded.")
            if path:
                self.account.recover(path / JOURNAL_FILE)
            yield

    def train(
        self, stage: Callable[[int, tuple[State, ...]], Stage], report: Callable[[Record], bool],
        save: Callable[[Path], None], n_reports: int, patience: int | None = None,
    ) -> None:  # fmt: skip
        """Go on to the end. `progress` is current whenever `report` or `save` is called."""
        folder = self.folder

        def on_report(progress: Progress, record: Record) -> bool:
            self.progress = progress
            return report(record)

        def checkpoint(progress: Progress) -> None:
            self.progress = progress
            save(Path(str(folder)) / CHECKPOINT_FILE)

        loop = Loop(
            self.progress, self.n_stages, stage, on_report, n_reports, patience,
            checkpoint if folder else None,
        )  # fmt: skip
        self.account.journal = folder and folder / JOURNAL_FILE
        with serial_blas():
            try:
                loop.run()
            finally:
                self.progress = loop.progress
                self.account.journal, self.account.has_seen_solver = None, False
        if folder:
            save(folder / MODEL_FILE)
            (folder / CHECKPOINT_FILE).unlink(missing_ok=True)

    def to_arrays(self) -> State:
        arrays = nest("best", self.progress.best)
        for k, state in enumerate(self.progress.states):
            arrays |= nest(f"stage{k}", state)
        return arrays

    def to_settings(self) -> dict[str, Any]:
        progress = self.progress
        return {
            "account": self.account.to_settings(),
            "fingerprint": self.fingerprint,
            "stages": [len(progress.states), self.n_stages],
            "step": progress.step,
            "finished": progress.finished,
            "cpu_seconds": progress.cpu_seconds,
            "history": progress.history,
        }

    @classmethod
    def restored(cls, settings: dict[str, Any], arrays: State, folder: Path | None) -> "Run":
        n_begun, n_stages = settings["stages"]
        progress = Progress(
            states=tuple(unnest(f"stage{k}", arrays) for k in range(n_begun)),
            step=settings["step"],
            finished=settings["finished"],
            cpu_seconds=settings["cpu_seconds"],
            history=tuple(settings["history"]),
            best=unnest("best", arrays),
        )
        account = Account(**settings["account"])
        return cls(n_stages, progress, account, {}, settings["fingerprint"], folder)
