"""The QPU time that a run has spent, and the problems that it has paid for."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from qbm.support.files import sync_folder

JOURNAL_FILE = "qpu.jsonl"
Entry = dict[str, Any]


@dataclass
class Account:
    """It changes in place and is no part of any state, because a failed update has still paid.

    Attributes
    ----------
    problems
        An entry for each problem sent to a paid solver, by its label.
    journal
        While a run has a folder, every change goes to this file first. A checkpoint is seconds old,
        and would forget what was sent since.
    has_seen_solver
        Whether the solver's description was fetched since the run began or resumed.
    """

    qpu_seconds: float = 0.0
    qpu_calls: int = 0
    problems: dict[str, Entry] = field(default_factory=dict)
    journal: Path | None = None
    has_seen_solver: bool = False

    @property
    def totals(self) -> dict[str, Any]:
        return {"qpu_seconds": self.qpu_seconds, "qpu_calls": self.qpu_calls}

    def to_settings(self) -> dict[str, Any]:
        return self.totals | {"problems": {k: dict(entry) for k, entry in self.problems.items()}}

    @property
    def solver(self) -> str | None:
        """The name of the last one used."""
        return next(reversed(self.problems.values()))["solver"] if self.problems else None

    def last_sent(self, key: str) -> Entry | None:
        return next((e for e in reversed(self.problems.values()) if e["key"] == key), None)

    def note(self, entry: Entry, **changes: Any) -> None:
        """Keep this entry, with the present totals."""
        entry |= changes
        self.problems[entry["label"]] = entry
        if self.journal:
            is_new = not self.journal.exists()
            with self.journal.open("ab") as file:
                # A line begins with its break, so that one cut short by a kill spoils no other.
                file.write(b"\n" + json.dumps(self.totals | {"problem": entry}).encode())
                file.flush()
                os.fsync(file.fileno())
            if is_new:
                sync_folder(self.journal.parent)

    def recover(self, journal: Path) -> None:
        """Catch up with what was spent after the checkpoint."""
        for line in journal.read_bytes().splitlines() if journal.exists() else ():
            with suppress(ValueError):
                noted = json.loads(line)
                self.problems[noted["problem"]["label"]] = noted["problem"]
                if noted["qpu_calls"] >= self.qpu_calls:
                    self.qpu_seconds, self.qpu_calls = noted["qpu_seconds"], noted["qpu_calls"]
