"""A study's command line, made from the fields of its settings."""

import dataclasses
import inspect
import typing
from types import UnionType
from typing import Annotated, Any

from typer import Option, Typer

from qbm.support.errors import InputError, check_choice, check_count, unknown
from qbm.support.run_options import RunOptions
from qbm.support.settings import parse_settings, parse_value, split_list, split_samplers


def _given(
    arguments: list[str] | None, name: str, description: str, options: dict[str, tuple[Any, Any]]
) -> dict[str, Any]:
    """The values of `options`, each a type and a default. Help and misuse end the program."""
    found: dict[str, Any] = {}

    def command(**values: Any) -> None:
        found.update(values)

    kind = inspect.Parameter.KEYWORD_ONLY
    command.__annotations__ = {key: hint for key, (hint, _) in options.items()}
    command.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [inspect.Parameter(k, kind, default=v, annotation=hint) for k, (hint, v) in options.items()]
    )
    app = Typer(add_completion=False, rich_markup_mode=None)
    app.command(help=description, context_settings={"help_option_names": ["-h", "--help"]})(command)
    try:
        app(arguments, prog_name=name)
    except SystemExit:
        if not found:
            raise
    return found


def parse(
    arguments: list[str] | None, study: str, description: str, kind: Any,
    presets: dict[str, dict[str, Any]],
) -> tuple[RunOptions, Any]:  # fmt: skip
    """The run's options, and the settings: the class's defaults, the preset, then overrides."""
    own = typing.get_type_hints(RunOptions, include_extras=True)
    options = {name: (own[name], value) for name, value in RunOptions()._asdict().items()}
    choices = Option(metavar="|".join(presets), help="The settings below are those of standard.")
    overrides = Option("--set", metavar="NAME=VALUE", help="Any setting below.")
    options["preset"] = Annotated[str, choices], next(iter(presets))
    options["overrides"] = Annotated[list[str] | None, overrides], None
    for field in dataclasses.fields(kind):
        flag = Option("--" + field.name.replace("_", "-"), metavar="X", help=str(field.default))
        options[f"setting_{field.name}"] = Annotated[str | None, flag], None
    given = _given(arguments, study, description, options)
    run = RunOptions(*(given[name] for name in own))
    check_choice("preset", run.preset, presets)

    hints, values = typing.get_type_hints(kind), dict(presets[run.preset])
    for text in given["overrides"] or ():
        name, _, value = text.partition("=")
        several = name.strip() not in ("sampler", "samplers") and all(
            "=" in p for p in split_list(text)
        )
        values |= parse_settings(text) if several else {name.strip(): value}
    values |= {name: text for name in hints if (text := given[f"setting_{name}"]) is not None}
    for name in values.keys() - hints.keys():
        raise unknown("setting", name, hints)
    return run, kind(**{name: _typed(name, value, hints[name]) for name, value in values.items()})


def _typed(name: str, value: Any, hint: Any) -> Any:
    """`value`, which may still be text, as the annotated type."""
    arguments = typing.get_args(hint)
    if typing.get_origin(hint) is UnionType:
        absent = value is None or str(value).lower() == "none"
        return None if absent else _typed(name, value, arguments[0])
    if typing.get_origin(hint) is tuple:
        if isinstance(value, str):
            value = split_samplers(value[1:-1] if value[:1] in ("[", "(") else value)
            value = [item.strip("'\"") for item in value]
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_typed(name, item, arguments[0]) for item in items)
    if hint is str:
        return str(value)
    parsed = parse_value(value) if isinstance(value, str) else value
    if hint is float and type(parsed) is int:
        return float(parsed)
    if hint in (int, float, bool) and type(parsed) is not hint:
        wanted = {int: "a whole number", float: "a number", bool: "true or false"}[hint]
        raise InputError(f"The setting {name} must be {wanted}, not {value!r}.")
    if hint is int and (name == "seed" or name.startswith("n_")):
        check_count(name, parsed, low=0)
    return parsed
