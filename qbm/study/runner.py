"""A script's settings, grid and report, as a command."""

import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import joblib
import pandas as pd

from qbm import plots
from qbm.samplers import resolve
from qbm.study import options, results, workers
from qbm.study.inputs import digest
from qbm.study.report import first_rows, write_report
from qbm.study.results import MANIFEST, Results, trial_file
from qbm.study.trials import Trial, distinct
from qbm.support.archive import FORMAT_VERSION
from qbm.support.console import exit_status, print_json, print_table, say
from qbm.support.errors import InputError, QBMError, check_count
from qbm.support.files import contents, lock_folder, with_tuples, write_json
from qbm.support.progress import progress_bar
from qbm.support.run_options import RunOptions
from qbm.support.signals import interruptible
from qbm.support.spreadsheets import write_csv

Tables = dict[str, list[dict[str, Any]]]


@dataclass
class Study:
    """A grid of trials and its report, as a command. Call `main()` at the end of a script.

    Attributes
    ----------
    name
        Of the study, and of its folder under `runs/`.
    settings
        A dataclass whose defaults are the `standard` preset. Each field is an option.
    grid
        `grid(settings)` gives the trials.
    report
        `report(settings, results)` gives pairs of a name and a figure or a DataFrame.
    presets
        The settings that `quick` and `paper` change.
    alone
        Run one trial at a time in this process, as a benchmark must.

    Examples
    --------
    >>> from dataclasses import make_dataclass
    >>> from qbm.study import Study, Trial
    >>> def square(x): return {"y": x**2}
    >>> def grid(settings): return [Trial(square, x=x) for x in range(settings.n)]
    >>> def report(settings, results): return [("squares", results["square"])]
    >>> study = Study("squares", make_dataclass("Settings", [("n", int, 3)]), grid, report)
    >>> study.main(["--n", "4", "--out", "squares", "--jobs", "1"])
    <BLANKLINE>
    squares
    ...
    >>> qbm.study.load("squares")["square"]["y"].tolist()
    [0, 1, 4, 9]
    """

    name: str
    settings: Any
    grid: Callable[[Any], Iterable[Trial]]
    report: Callable[[Any, Results], Iterable[tuple[str, Any]]]
    presets: dict[str, dict[str, Any]] = field(default_factory=dict)
    alone: bool = False

    @property
    def _description(self) -> str:
        return getattr(sys.modules.get(self.grid.__module__), "__doc__", "") or ""

    def main(self, arguments: list[str] | None = None) -> None:
        """Run it, as the `arguments` say: by default those of the command line."""
        presets: dict[str, Any] = {"quick": {}, "standard": {}, "paper": {}} | self.presets
        with exit_status(), interruptible():
            run, settings = options.parse(
                arguments, self.name, self._description, self.settings, presets
            )
            folder = run.out or Path(f"runs/{self.name}-{run.preset}")
            if (tables := self.run(settings, folder, run)) is None:
                return
            if run.json:
                written = {"out": str(folder), "files": contents(folder), "tables": tables}
                others = results.other_versions(results.load(folder).trials)
                return print_json(written | {"other_versions": others})
            for name, rows in tables.items():
                print(f"\n{name}")
                print(first_rows(rows))
            print(f"\nTables and figures are in {folder}: see its report.md")

    def run(self, settings: Any, folder: Path, run: RunOptions) -> Tables | None:
        """The report's tables, once all is written; nothing after a dry run."""
        if run.jobs not in (None, -1):
            check_count("--jobs", run.jobs, high=4096)
        if run.redraw:
            return self._redraw(folder)
        trials = distinct(self.grid(settings))
        if not trials:
            raise InputError("These settings leave no trial to run.")
        self._check_folder(folder, trials)
        cost = self._cost(folder, trials, run)
        if run.dry_run:
            print_json(cost) if run.json else print_table([cost])
            return None
        if cost["most_qpu_seconds"] > run.qpu_budget:
            raise InputError(
                f"These trials may spend up to {cost['most_qpu_seconds']:g} seconds of paid QPU"
                f" time, and the study's budget is {run.qpu_budget:g}. Raise --qpu-budget, or"
                " give each fit less, as in --sampler dwave:budget=2."
            )
        with lock_folder(folder):
            self._check_folder(folder, trials)
            return self._write(folder, settings, self._run(folder, trials, settings, run))

    def _check_folder(self, folder: Path, trials: list[Trial]) -> None:
        """A folder may be resumed or extended, but never loses a finished trial from its tables."""
        if not set(contents(folder)) - {"trials"}:
            return
        if not (folder / MANIFEST).exists():
            raise InputError(
                f"{folder} holds other files, and nothing is overwritten. Choose another --out."
            )
        before = results.read_manifest(folder)
        dropped = set(before["trials"]) - {trial.key for trial in trials}
        if before["study"] != self.name or any(trial_file(folder, key).exists() for key in dropped):
            raise InputError(
                f"{folder} holds a run of {before['study']} with other settings, code or"
                " constants, and nothing is overwritten. Choose another --out, or --redraw it."
            )
        read = {pair for trial in results.load(folder).trials for pair in trial.files.items()}
        for path in sorted(path for path, then in read if digest(path) not in (then, None)):
            raise InputError(
                f"{path} has changed since the trials in {folder} read it, and nothing is"
                " overwritten. Choose another --out, or --redraw that run."
            )

    def _cost(self, folder: Path, trials: list[Trial], run: RunOptions) -> dict[str, Any]:
        """Also refuses an unknown sampler before any trial starts."""
        left, qpu_seconds = _unfinished(folder, trials), 0.0
        names = {trial.settings.get("sampler") for trial in left} - {None}
        samplers = {name: resolve(str(name)) for name in names}
        for trial in left:
            if (sampler := samplers.get(trial.settings.get("sampler"))) and sampler.abilities.paid:
                qpu_seconds += trial.n_fits * (sampler.abilities.budget or 0)
        costs, n_jobs = [trial.cost for trial in left], self._n_jobs(run)
        return {
            "trials": len(trials),
            "to_run": len(left),
            "estimated_cpu_minutes": round(sum(costs) / 60, 1),
            "jobs": n_jobs,
            "estimated_minutes": round(max(sum(costs) / n_jobs, *costs, 0) / 60, 1),
            "most_qpu_seconds": qpu_seconds,
        }

    def _n_jobs(self, run: RunOptions) -> int:
        return 1 if self.alone else joblib.effective_n_jobs(run.jobs or -1)

    def _run(self, folder: Path, trials: list[Trial], settings: Any, run: RunOptions) -> list[str]:
        manifest = {
            "format": FORMAT_VERSION,
            "study": self.name,
            "preset": run.preset,
            "settings": asdict(settings),
            "seeds": sorted({t.settings["seed"] for t in trials if "seed" in t.settings}),
            "versions": results.versions(),
            "trials": [trial.key for trial in trials],
        }
        write_json(folder / MANIFEST, manifest)
        (folder / "trials").mkdir(exist_ok=True)
        left = sorted(_unfinished(folder, trials), key=lambda trial: -trial.cost)
        by_key, failures, started = {trial.key: trial for trial in left}, [], time.monotonic()
        if run.scheduler and not self.alone:
            outcomes = workers.on_cluster(left, run.scheduler)
        else:
            outcomes = workers.on_cores(left, self._n_jobs(run))
        with progress_bar(self.name, len(trials)) as task:
            task.done = len(trials) - len(left)
            for outcome in outcomes:
                if outcome.error:
                    failures.append(str(by_key[outcome.key]))
                    say(f"Trial {failures[-1]} failed: {outcome.error}")
                else:
                    results.keep(folder, by_key[outcome.key], outcome)
                task.done += 1
        say(f"Ran {len(left)} of {len(trials)} trials in {time.monotonic() - started:.0f} s.")
        finished = results.load(folder).trials
        manifest |= {"cpu_seconds": round(sum(trial.cpu_seconds for trial in finished))}
        manifest |= {"failed": failures, "other_versions": results.other_versions(finished)}
        write_json(folder / MANIFEST, manifest)
        return failures

    def _redraw(self, folder: Path) -> Tables:
        manifest = results.read_manifest(folder)
        if manifest["study"] != self.name:
            raise InputError(f"{folder} holds a run of {manifest['study']}, not of {self.name}.")
        stored = with_tuples(manifest["settings"])
        settings = {f.name: stored[f.name] for f in fields(self.settings) if f.name in stored}
        missing = [key for key in manifest["trials"] if not trial_file(folder, key).exists()]
        with lock_folder(folder):
            return self._write(folder, self.settings(**settings), missing)

    def _write(self, folder: Path, settings: Any, missing: list[str]) -> Tables:
        finished = results.load(folder)
        for made_by, count in results.other_versions(finished.trials).items():
            say(
                f"Warning: {count:,} of {len(finished.trials):,} trials were made by {made_by}, and"
                " not by what is installed now. For new numbers, choose another --out."
            )
        for name in finished.names:
            write_csv(folder / f"{name}.csv", finished[name])
        if missing:  # a figure over the survivors alone would look complete, and be biased
            raise QBMError(
                f"{len(missing)} trial(s) did not finish, so no figure is drawn. The rest are kept"
                f" in {folder}: run the command again to repeat only these."
            )
        tables, figures = {}, []
        with plots.one_colour_each():
            for name, item in self.report(settings, finished):
                if not isinstance(item, pd.DataFrame):
                    plots.save(item, folder / name)
                    figures.append(name)
                    continue
                if name in finished.names:
                    raise InputError(
                        f"The report's table {name!r} has the name of a trial function."
                    )
                write_csv(folder / f"{name}.csv", item)
                tables[name] = item.to_dict("records")
        write_report(folder, self.name, self._description, finished, figures, tables)
        return tables


def _unfinished(folder: Path, trials: list[Trial]) -> list[Trial]:
    return [trial for trial in trials if not trial_file(folder, trial.key).exists()]
