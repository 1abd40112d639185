"""The `qbm` command. Each command imports its work only when called, so that help is quick."""

import atexit
import gc
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import qbm
from qbm.cli import options as o
from qbm.cli.checks import check_arguments, check_contents
from qbm.support import run_options as r
from qbm.support.console import exit_status
from qbm.support.errors import InputError
from qbm.support.signals import interruptible

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(qbm.__version__)
        raise typer.Exit


@app.callback()
def _start(
    context: typer.Context,
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print it.")
    ] = False,
) -> None:
    """Boltzmann machines trained by annealing."""
    context.with_resource(exit_status())
    context.with_resource(interruptible())


def _source(given: dict[str, Any]) -> Any:
    """The options for data, among a command's arguments, which are checked first."""
    check_arguments(given)
    from qbm.data.sources import Source

    found = {
        name: given[name] for name in Source.__dataclass_fields__ if given.get(name) is not None
    }
    for name in {"ignore", "categorical"} & found.keys():
        found[name] = tuple(part.strip() for text in found[name] for part in text.split(","))
    check_contents(source := Source(**found), given)
    return source


@app.command()
def train(
    context: typer.Context,
    data: o.Data = "",
    model: Annotated[
        str | None,
        Option(
            help="rbm, dbm, qbm, bm, rbm-classifier, bm-classifier or dbn-classifier."
            " By default rbm, or with --label rbm-classifier."
        ),
    ] = None,
    hidden: o.Hidden = None,
    sampler: Annotated[
        str | None,
        Option(help="A name, as in neal:n_reads=200, or an import path, as in openjij:SASampler."),
    ] = None,
    updates: o.Updates = None,
    seed: o.Seed = None,
    settings: o.Settings = None,
    graph: Annotated[
        str | None,
        Option(
            help="For bm and bm-classifier: chimera:2, pegasus:2, zephyr:1 or an edge list. The"
            " first nodes are the columns, and then any labels."
        ),
    ] = None,
    validation: Annotated[
        str | None,
        Option(
            metavar="SHARE|FILE", help="Rows to track: a share of the training rows, or a file."
        ),
    ] = None,
    out: o.OutFolder = None,
    resume: Annotated[Path | None, Option(help="Finish the run in this folder.")] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show the encoding and QPU cost; send nothing.")
    ] = False,
    qpu_budget: Annotated[
        float | None, Option(help="QPU seconds for the run; also with --resume.")
    ] = None,
    keep_answers: Annotated[
        bool, Option("--keep-answers", help="Keep a QPU's raw answers.")
    ] = False,
    label: o.Label = None,
    ignore: o.Ignore = None,
    categorical: o.Categorical = None,
    weights: o.Weights = None,
    drop_missing: o.DropMissing = False,
    test: o.Test = None,
    test_fraction: o.TestFraction = 0.2,
    split_seed: o.SplitSeed = 0,
    split_distinct: o.SplitDistinct = False,
    header: o.Header = None,
    decimal: o.Decimal = None,
    sheet: o.Sheet = None,
    separator: o.Separator = None,
    transpose: o.Transpose = False,
    json: r.Json = False,
) -> None:
    """Train one model, with checkpoints, and score it on the test rows."""
    if resume:
        given = {
            name
            for name in context.params
            if getattr(context.get_parameter_source(name), "name", "") == "COMMANDLINE"
        }
        if extra := sorted(given - {"resume", "json", "qpu_budget"}):
            flags = ", ".join(p.opts[0] for p in context.command.params if p.name in extra)
            raise InputError(f"--resume keeps the run's own options, so leave out {flags}.")
    source = _source(locals())
    from qbm.cli import models, training

    if resume:
        return training.resume(resume, qpu_budget, json)
    if not data:
        raise InputError(
            "Give a data set's name or a file, as in `qbm train digits`, or --resume DIR."
        )
    choice = models.choose(
        model or ("rbm-classifier" if label else "rbm"), hidden, updates, seed, settings, graph
    )
    run = training.Run(
        source, choice, sampler, training.share_or_file(validation), qpu_budget, keep_answers
    )
    training.rehearse(run, json) if dry_run else training.start(run, out, json)


@app.command()
def compare(
    data: o.Data,
    samplers: Annotated[
        str | None,
        Option(
            help="By default the annealers with and without a population, a population with no"
            " annealer, and gibbs."
        ),
    ] = None,
    classify: Annotated[
        bool, Option("--classify", help="Compare the classifiers and the baselines.")
    ] = False,
    model: Annotated[str, Option(help="rbm, dbm, qbm or bm.")] = "rbm",
    hidden: o.Hidden = None,
    updates: o.Updates = None,
    seeds: Annotated[int, Option(min=1, max=10_000, help="How many.")] = 3,
    seed: Annotated[int, Option(min=0, help="The first.")] = 0,
    settings: o.Settings = None,
    out: r.Out = None,
    jobs: r.Jobs = None,
    scheduler: r.Scheduler = None,
    dry_run: r.DryRun = False,
    redraw: r.Redraw = False,
    label: o.Label = None,
    ignore: o.Ignore = None,
    categorical: o.Categorical = None,
    weights: o.Weights = None,
    drop_missing: o.DropMissing = False,
    test: o.Test = None,
    test_fraction: o.TestFraction = 0.2,
    split_seed: o.SplitSeed = 0,
    split_distinct: o.SplitDistinct = False,
    header: o.Header = None,
    decimal: o.Decimal = None,
    sheet: o.Sheet = None,
    separator: o.Separator = None,
    transpose: o.Transpose = False,
    json: r.Json = False,
) -> None:
    """Train with several samplers and seeds, as a study with a table and a figure."""
    source = _source(locals())
    from qbm.cli import comparing, models

    choice = models.choose(model, hidden, updates, seed, settings)
    run = r.RunOptions(out, jobs, scheduler, dry_run, redraw, json)
    comparing.compare(source, choice, samplers, classify, seeds, run)


@app.command()
def evaluate(
    model: o.Model,
    data: o.Data,
    method: Annotated[
        str, Option(help="auto, exact, annealing, mean-field, ais or reverse-ais.")
    ] = "auto",
    steps: Annotated[int | None, Option(help="The length of the anneals, if sampled.")] = None,
    out: Annotated[
        Path | None, Option(help="Also write the rows to this file, each with its log-likelihood.")
    ] = None,
    overwrite: o.Overwrite = False,
    label: o.Label = None,
    ignore: o.Ignore = None,
    weights: o.Weights = None,
    drop_missing: o.DropMissing = False,
    header: o.Header = None,
    decimal: o.Decimal = None,
    sheet: o.Sheet = None,
    separator: o.Separator = None,
    transpose: o.Transpose = False,
    json: r.Json = False,
) -> None:
    """The log-likelihood or accuracy on a data set's test rows, or on all rows of a file."""
    source = _source(locals())
    from qbm.cli import queries

    queries.evaluate(model, source, method, steps, queries.Output(out, overwrite, json))


@app.command()
def sample(
    model: o.Model,
    n: Annotated[int, Option("--n", "-n", "--n-samples", help="How many rows.")] = 16,
    seed: Annotated[int | None, Option(min=0, help="By default the model's own.")] = None,
    given: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN=VALUE", help="What every row must have. A classifier needs its label."
        ),
    ] = None,
    beta: Annotated[float, Option(help="Above 1 is colder than the model.")] = 1.0,
    sampler: Annotated[
        str | None, Option(help="Draw with this sampler, or on this device.")
    ] = None,
    out: o.OutFile = None,
    overwrite: o.Overwrite = False,
    json: r.Json = False,
) -> None:
    """Draw rows from a model, in the columns and values of its training data."""
    check_arguments(locals())
    from qbm.cli import queries

    queries.sample(model, n, seed, given or [], beta, sampler, queries.Output(out, overwrite, json))


@app.command()
def predict(
    model: o.Model,
    data: o.Data,
    out: o.OutFile = None,
    overwrite: o.Overwrite = False,
    ignore: o.Ignore = None,
    header: o.Header = None,
    decimal: o.Decimal = None,
    sheet: o.Sheet = None,
    separator: o.Separator = None,
    transpose: o.Transpose = False,
    json: r.Json = False,
) -> None:
    """Add a classifier's prediction and class probabilities to each row."""
    source = _source(locals())
    from qbm.cli import queries

    queries.predict(model, source, queries.Output(out, overwrite, json))


@app.command()
def impute(
    model: o.Model,
    data: o.Data,
    draws: Annotated[
        int | None, Option(min=1, help="Write this many copies, each filled by a random draw.")
    ] = None,
    seed: Annotated[int | None, Option(min=0, help="By default the model's own.")] = None,
    out: o.OutFile = None,
    overwrite: o.Overwrite = False,
    ignore: o.Ignore = None,
    header: o.Header = None,
    decimal: o.Decimal = None,
    sheet: o.Sheet = None,
    separator: o.Separator = None,
    transpose: o.Transpose = False,
    json: r.Json = False,
) -> None:
    """Fill each missing cell from the rest of its row."""
    source = _source(locals())
    from qbm.cli import queries

    queries.impute(model, source, draws, seed, queries.Output(out, overwrite, json))


@app.command()
def audit(
    sampler: Annotated[str, Argument(help="A name with settings, or an import path.")],
    model: Annotated[
        Path | None, Option(help="Audit on this model, not on the built-in problems.")
    ] = None,
    reads: Annotated[int, Option(help="For each problem.")] = 4000,
    seed: Annotated[int, Option(min=0)] = 0,
    out: o.OutFolder = None,
    json: r.Json = False,
) -> None:
    """Is this a Boltzmann sampler, and at what temperature?"""
    check_arguments(locals())
    from qbm.cli import auditing

    auditing.audit(sampler, model, reads, seed, out, json)


@app.command(
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
    add_help_option=False,
)
def reproduce(
    context: typer.Context,
    copy: Annotated[bool, Option("--copy", help="Write the script here, to edit.")] = False,
) -> None:
    """List the experiments, or run one: `qbm reproduce NAME --help` gives its options."""
    from qbm.cli import reproducing

    name = next((word for word in context.args[:1] if not word.startswith("-")), None)
    if name is None and "--help" in context.args:
        return print(context.get_help())
    reproducing.reproduce(name, copy, context.args[bool(name) :])


def main() -> None:
    # Imports make 180,000 lasting objects. Looking for garbage among them, as they arrive and
    # again at the exit, would take a third of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    app(prog_name="qbm")
