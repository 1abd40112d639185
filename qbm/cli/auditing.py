"""`qbm audit`."""

from pathlib import Path

import pandas as pd

from qbm import plots
from qbm.cli.folders import output_folder
from qbm.cli.queries import open_model
from qbm.evaluation.audit import PROBLEMS
from qbm.evaluation.audit import audit as run_audit
from qbm.samplers import from_command_line
from qbm.support.console import print_json, print_table, say
from qbm.support.spreadsheets import write_csv

_SHOWN = (
    "problem",
    "reference",
    "passed",
    "verdict",
    "moment_error",
    "sampling_noise",
    "mode_coverage",
)


def audit(
    text: str, model: Path | None, n_reads: int, seed: int, out: Path | None, as_json: bool
) -> None:
    sampler = from_command_line(text)
    problems = [open_model(model, classifier=False)] if model else PROBLEMS
    with output_folder(out, "audit") as folder:
        audits = [
            run_audit(sampler, problem, n_reads=n_reads, random_state=seed) for problem in problems
        ]
        rows = [
            {name: getattr(a, name) for name in (*_SHOWN, "seconds_per_effective_sample")}
            for a in audits
        ]
        for row, result in zip(rows, audits, strict=True):
            for name, beta in {
                "local_beta": result.local_beta,
                "global_beta": result.global_beta,
            }.items():
                row |= {name: beta.value, f"{name}_stderr": beta.stderr}
        write_csv(folder / "audit.csv", pd.DataFrame(rows))
        plots.save(plots.audit(audits, f"Audit of {text}"), folder / "audit")
    if as_json:
        passed = all(result.passed for result in audits)
        return print_json({"sampler": text, "passed": passed, "audits": rows, "out": str(folder)})
    print_table(
        [{"": name} | {row["problem"]: row[name] for row in rows} for name in list(rows[0])[1:]]
    )
    say(f"The table and figure are in {folder}")
