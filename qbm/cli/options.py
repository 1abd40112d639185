"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

_FILES = "Your own files"

Data = Annotated[
    str,
    Argument(help="digits, mnist, ... or a file: text, xlsx, Parquet, arrays or a sample set."),
]
Model = Annotated[Path, Argument(help="A .qbm file, or a run's folder.")]
Seed = Annotated[int | None, Option(min=0, help="By default a new one, which is recorded.")]
Hidden = Annotated[str | None, Option(help="Hidden units: 16, or 16,8 for layers.")]
Updates = Annotated[
    int | None,
    Option(min=0, help="Gradient steps: by default 2,000, and more while far from converged."),
]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Any other setting of the model.")
]
OutFolder = Annotated[Path | None, Option(help="A new folder. By default one under runs/.")]
OutFile = Annotated[
    Path | None,
    Option(help="A .csv, .tsv, .xlsx, .parquet or .npy file. By default CSV is printed."),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the file --out if it exists.")]

Label = Annotated[str | None, Option(help="The column to predict.", rich_help_panel=_FILES)]
Ignore = Annotated[list[str] | None, Option(help="Columns to leave out.", rich_help_panel=_FILES)]
Categorical = Annotated[
    list[str] | None,
    Option(help="Columns whose numbers are only names, or all.", rich_help_panel=_FILES),
]
Weights = Annotated[
    str | None,
    Option(
        metavar="COLUMN",
        help="How much each row counts. By default num_occurrences, if there is such a column.",
        rich_help_panel=_FILES,
    ),
]
DropMissing = Annotated[
    bool,
    Option("--drop-missing", help="Leave out rows with a missing cell.", rich_help_panel=_FILES),
]
Test = Annotated[str | None, Option(help="A file of test rows.", rich_help_panel=_FILES)]
TestFraction = Annotated[
    float, Option(help="Otherwise, the share of rows held out to test.", rich_help_panel=_FILES)
]
SplitSeed = Annotated[int, Option(min=0, help="Chooses those rows.", rich_help_panel=_FILES)]
SplitDistinct = Annotated[
    bool,
    Option("--split-distinct", help="Keep equal rows on one side.", rich_help_panel=_FILES),
]
Header = Annotated[
    bool | None,
    Option(
        "--header/--no-header",
        help="Whether the first row names the columns, if unclear.",
        rich_help_panel=_FILES,
    ),
]
Decimal = Annotated[
    str | None, Option(help="The decimal mark, if unclear.", rich_help_panel=_FILES)
]
Separator = Annotated[
    str | None, Option(help="One of , ; | tab space, if unclear.", rich_help_panel=_FILES)
]
Sheet = Annotated[
    str | None,
    Option(
        "--sheet",
        "--array",
        help="The worksheet or the array, if there are several.",
        rich_help_panel=_FILES,
    ),
]
Transpose = Annotated[
    bool, Option("--transpose", help="Each column is one example.", rich_help_panel=_FILES)
]
