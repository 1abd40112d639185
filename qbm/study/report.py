"""A study's own page: what was run, its figures, and its tables."""

from pathlib import Path
from typing import Any

from qbm.study.results import Results, other_versions
from qbm.support.console import markdown_table
from qbm.support.files import atomic_write

_MOST_ROWS_SHOWN = 60


def first_rows(rows: list[dict[str, Any]]) -> str:
    rest = f"\n\nThe file has all {len(rows):,} rows." * (len(rows) > _MOST_ROWS_SHOWN)
    return markdown_table(rows[:_MOST_ROWS_SHOWN]) + rest


def write_report(
    folder: Path, name: str, description: str, results: Results, figures: list[str],
    tables: dict[str, list[dict[str, Any]]],
) -> None:  # fmt: skip
    minutes = sum(trial.cpu_seconds for trial in results.trials) / 60
    made_by = {trial.versions["qbm-anneal"] for trial in results.trials}
    mixed = " Some were made by other code than is installed now." * bool(
        other_versions(results.trials)
    )
    parts = [
        f"# {name}",
        description.strip(),
        f"{len(results.trials):,} trials took {minutes:.1f} CPU minutes, with qbm"
        f" {' and '.join(sorted(made_by))}.{mixed}",
        *(f"![{figure}]({figure}.png)" for figure in figures),
    ]
    for title, rows in tables.items():
        parts += [f"## [{title}]({title}.csv)", first_rows(rows)]
    settings = [{"setting": key, "value": str(value)} for key, value in results.settings.items()]
    parts += ["## Settings", markdown_table(settings)]
    with atomic_write(folder / "report.md") as file:
        file.write("\n\n".join(filter(None, parts)).encode() + b"\n")
