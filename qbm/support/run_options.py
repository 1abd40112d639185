"""The options that every study has, `qbm compare` among them."""

from pathlib import Path
from typing import Annotated, NamedTuple

from typer import Option

Out = Annotated[
    Path | None, Option(help="An unfinished study here resumes. By default a folder under runs/.")
]
Jobs = Annotated[int | None, Option(help="Trials at once: by default one per core.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run the trials on this Dask cluster.")
]
DryRun = Annotated[bool, Option("--dry-run", help="Estimate the cost, and run nothing.")]
Redraw = Annotated[bool, Option("--redraw", help="Write the tables and figures of --out again.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
QpuBudget = Annotated[float, Option(metavar="SECONDS", help="For all trials on a paid solver.")]


class RunOptions(NamedTuple):
    out: Out = None
    jobs: Jobs = None
    scheduler: Scheduler = None
    dry_run: DryRun = False
    redraw: Redraw = False
    json: Json = False
    qpu_budget: QpuBudget = 30.0
    preset: str = "standard"
