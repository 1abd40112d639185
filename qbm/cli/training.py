"""`qbm train`: a run in a folder, which `run.json` describes well enough to start it again."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import qbm
from qbm.cli.checks import RUN_FILE
from qbm.cli.folders import output_folder
from qbm.cli.models import Choice
from qbm.cli.scores import (
    check_classes,
    check_labelled,
    overlap_note,
    pictures,
    score,
    score_on_test,
)
from qbm.data import Dataset
from qbm.data.sources import Source
from qbm.data.splitting import with_validation
from qbm.samplers import SamplerLike, configure, from_command_line, resolve
from qbm.support.archive import CHECKPOINT_FILE, FORMAT_VERSION, MODEL_FILE
from qbm.support.console import print_json, print_table, say
from qbm.support.errors import InputError, check_number
from qbm.support.files import contents, lock_folder, read_json, write_json
from qbm.support.settings import parse_value
from qbm.support.spreadsheets import write_csv

_RULES_SHOWN = 40


@dataclass(frozen=True)
class Run:
    source: Source
    choice: Choice
    sampler: str | None
    validation: float | str | None  # a share or a file; by default the data's own rows, if any
    qpu_budget: float | None
    keep_answers: bool

    def build_sampler(self, folder: Path) -> SamplerLike:
        sampler = None if self.sampler is None else from_command_line(self.sampler)
        extra: dict[str, Any] = {} if self.qpu_budget is None else {"budget": self.qpu_budget}
        extra |= {"answers": str(folder.resolve() / "answers")} if self.keep_answers else {}
        if extra and not resolve(sampler).abilities.cost:
            raise InputError("--qpu-budget and --keep-answers are for 'dwave' and 'virtual-qpu'.")
        return configure(resolve(sampler), **extra) if extra else sampler

    def data(self) -> tuple[Dataset, dict[str, Any]]:
        """The data set, and the arguments of `fit`."""
        data = self.source.split()
        if self.choice.classifies:
            check_classes(data.train_labels)
            check_labelled(data.test_labels)
        fitted, held_out = data, None
        if isinstance(self.validation, str):
            held_out = self.source.rows_like(data.train, self.validation, "_valid")
        elif self.validation:
            seed = self.source.split_seed + 1
            fitted = with_validation(data, self.validation, seed, self.source.split_distinct)
            held_out = fitted.validation, fitted.validation_labels
            data = replace(data, test_in_training=fitted.test_in_training)
        elif self.validation is None and data.validation is not None:
            held_out = data.validation, data.validation_labels
        labels = fitted.train_labels if self.choice.classifies else None
        return data, {"X": fitted.train, "y": labels, "validation": held_out}


def share_or_file(text: str | None) -> float | str | None:
    if text is None:
        return None
    if isinstance(share := parse_value(text), int | float):
        check_number("The share for --validation", share, high=0.9)
        return share
    return str(Path(text).resolve())


def _rehearsed(run: Run, data: Dataset, arguments: dict[str, Any]) -> tuple[Any, Any]:
    """The model, and an untrained copy that has met every row without an error."""
    model = run.choice.build(run.build_sampler(Path()), arguments["X"], arguments["y"])
    started = model.rehearse(arguments["X"], arguments["y"], data.test, data.test_labels)
    started._read_validation(arguments["validation"])
    return model, started


def rehearse(run: Run, as_json: bool) -> None:
    data, arguments = run.data()
    model, started = _rehearsed(run, data, arguments)
    plans = model.plan(arguments["X"], arguments["y"]).to_dict("records")
    result = {
        "rows": len(arguments["X"]),
        "updates": started.n_updates_,
        "qpu_calls": sum(plan["calls"] for plan in plans),
        "qpu_seconds": sum(plan["qpu_seconds"] for plan in plans),
        "wall_seconds": sum(plan["wall_seconds"] for plan in plans),
        "qpu_budget": resolve(model.sampler).abilities.budget,
    }
    if as_json:
        return print_json(result | {"plans": plans, "encoding": _rules(started)})
    _say_rules(started)
    for rows in filter(None, (plans, [result])):
        print_table(rows)


def start(run: Run, out: Path | None, as_json: bool) -> None:
    data, arguments = run.data()
    # Bad settings or test rows are refused before a folder is made, and before the long work.
    _say_rules(_rehearsed(run, data, arguments)[1])
    with output_folder(out, f"{run.choice.model}-{data.name}") as folder:
        _record(folder, replace(run, source=run.source.from_anywhere()))
        _train(run, folder, data, arguments, as_json)


def resume(folder: Path, qpu_budget: float | None, as_json: bool) -> None:
    with lock_folder(folder):
        stored = read_json(folder / RUN_FILE)
        try:
            if stored.pop("format") > FORMAT_VERSION:
                raise InputError(
                    f"The run in {folder} was begun by a later qbm. Upgrade to resume it."
                )
            run = Run(
                **stored
                | {"source": Source(**stored["source"]), "choice": Choice(**stored["choice"])}
            )
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{folder / RUN_FILE} is damaged: {error}.") from error
        if qpu_budget is not None:
            run = replace(run, qpu_budget=qpu_budget)
            run.build_sampler(folder)
            _record(folder, run)
        if (folder / "result.json").exists():
            qbm.load(folder)  # a result is no use without its model
            return _print(read_json(folder / "result.json") | {"out": str(folder)}, as_json)
        _train(run, folder, *run.data(), as_json)


def _record(folder: Path, run: Run) -> None:
    write_json(folder / RUN_FILE, {"format": FORMAT_VERSION} | asdict(run))


def _train(run: Run, folder: Path, data: Dataset, arguments: dict[str, Any], as_json: bool) -> None:
    sampler = run.build_sampler(folder)
    try:
        if {MODEL_FILE, CHECKPOINT_FILE} & set(contents(folder)):
            model = qbm.load(folder)
            model.set_params(sampler=sampler or model.sampler).resume(**arguments)
        else:
            model = run.choice.build(sampler, arguments["X"], arguments["y"])
            model.fit(**arguments, folder=folder)
        result = _finish(run, model, folder, data, arguments)
    except InputError:
        if contents(folder) == [
            RUN_FILE
        ]:  # nothing began, so the corrected command may use the folder
            (folder / RUN_FILE).unlink()
        raise
    except qbm.DivergenceError:
        raise
    except BaseException as error:
        raised = " --qpu-budget SECONDS" * isinstance(error, qbm.BudgetError)
        error.add_note(f"To carry on: qbm train --resume {folder}{raised}")
        raise
    _print(result, as_json)


def _finish(
    run: Run, model: Any, folder: Path, data: Dataset, arguments: dict[str, Any]
) -> dict[str, Any]:
    history = model.history_
    result = {
        "model": run.choice.model,
        "sampler": run.sampler or resolve(model.sampler, getattr(model, "gamma", 0)).name,
        "seed": model.seed_,
        "scored_on": "training rows" if data.test is data.train else "test rows",
    } | score_on_test(model, data, run.source.split_distinct)
    for name in (
        "update",
        "final_check",
        "moment_miss",
        "moment_miss_stderr",
        "cpu_seconds",
        "qpu_seconds",
    ):
        if name in history:
            result["updates" if name == "update" else name] = history[name].dropna().tolist()[-1]
    write_csv(folder / "history.csv", history)
    if len(problems := model.problems_):
        write_csv(folder / "problems.csv", problems)
        names = problems["solver"] + ", graph " + problems["graph_id"].astype(str)
        result["solver"] = "; ".join(names.unique())
    if "qpu_seconds" in history and "anneal_proposals" in history:
        totals = history.groupby("stage")[["anneal_accepted", "anneal_proposals"]].max().sum()
        result["proposals_accepted"] = totals["anneal_accepted"] / totals["anneal_proposals"]
        say("Training the same run without the device, to compare.")
        control = score(model.control().fit(**arguments), data.test, data.test_labels)
        result["without_device"] = control.get("accuracy", control.get("log_likelihood"))
    drawn = {} if run.choice.classifies else pictures(model)
    shape = data.image_shape if model.encoding_ is None else None
    figure = qbm.plots.training(
        history, f"{run.choice.model} on {data.name}", image_shape=shape, **drawn
    )
    qbm.plots.save(figure, folder / "training")
    result |= {"out": str(folder), "statistics": model.statistics_, "encoding": _rules(model)}
    write_json(folder / "result.json", result)
    return result


def _print(result: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return print_json(result)
    print_table([{k: v for k, v in result.items() if k not in ("encoding", "statistics")}])
    if result.get("test_in_training"):
        print(f"\n{overlap_note(result['test_in_training'])}")
    if "statistics" in result:
        print(f"\nStatistics: {result['statistics']}.")


def _rules(model: Any) -> list[str]:
    return [] if model.encoding_ is None else str(model.encoding_).splitlines()


def _say_rules(model: Any) -> None:
    if rules := _rules(model):
        say(f"The columns become {model.encoding_.width} units, by a rule from the training rows:")
        # Whatever is left out is always named.
        shown = rules[:_RULES_SHOWN] + [r for r in rules[_RULES_SHOWN:] if r.endswith("identifier")]
        more = [f"... and {len(rules) - len(shown)} more, in result.json"] * (
            len(rules) > len(shown)
        )
        say("\n".join(f"  {rule}" for rule in shown + more))
