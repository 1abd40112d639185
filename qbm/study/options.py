"""A study's command line, made from the fields of its settings."""

import argparse
import dataclasses
import typing
from types import UnionType
from typing import Any, NoReturn

from qbm.support.errors import InputError, check_count, unknown
from qbm.support.settings import parse_settings, parse_value, split_list, split_samplers


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See --help.")


def parse(
    arguments: list[str] | None, description: str, kind: Any, presets: dict[str, dict[str, Any]]
) -> tuple[argparse.Namespace, Any]:
    """The run's options, and the settings: the class's defaults, the preset, then overrides."""
    parser = _Parser(
        description=description,
        allow_abbrev=False,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--preset", choices=list(presets), default=next(iter(presets)), help="default: %(default)s")
    add("--out", metavar="DIR", help="default: runs/NAME-PRESET; an unfinished study resumes")
    add("--jobs", type=int, help="trials at once; default: one per core")
    add("--scheduler", metavar="ADDRESS", help="run the trials on this Dask cluster")
    add(
        "--qpu-budget",
        type=float,
        default=30,
        metavar="SECONDS",
        help="for all trials on a paid solver",
    )
    add("--dry-run", action="store_true", help="estimate the cost, and run nothing")
    add("--redraw", action="store_true", help="write the tables and figures of --out again")
    add("--json", action="store_true", help="print the result as JSON")
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="override any setting")
    group = parser.add_argument_group("settings, with their standard values")
    for field in dataclasses.fields(kind):
        flag, shown = "--" + field.name.replace("_", "-"), str(field.default).replace("%", "%%")
        group.add_argument(flag, dest=f"setting {field.name}", metavar="X", help=shown)
    options = parser.parse_args(arguments)
    if options.jobs not in (None, -1):
        check_count("--jobs", options.jobs, high=4096)
    hints, values = typing.get_type_hints(kind), dict(presets[options.preset])
    for text in options.set:
        name, _, value = text.partition("=")
        several = name.strip() not in ("sampler", "samplers") and all(
            "=" in p for p in split_list(text)
        )
        values |= parse_settings(text) if several else {name.strip(): value}
    values |= {
        name: text for name in hints if (text := getattr(options, f"setting {name}")) is not None
    }
    for name in values.keys() - hints.keys():
        raise unknown("setting", name, hints)
    return options, kind(
        **{name: _typed(name, value, hints[name]) for name, value in values.items()}
    )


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
