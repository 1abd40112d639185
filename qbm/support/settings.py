"""The `key=value,key=value` syntax of sampler options and overrides."""

import ast
import re
from typing import Any

from qbm.support.errors import InputError

_WORDS = {"true": True, "false": False, "none": None}


def split_list(text: str) -> list[str]:
    """Split at the commas that are outside brackets."""
    items, depth = [""], 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        if character == "," and depth == 0:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items if item.strip()]


def parse_value(text: str) -> Any:
    """A number, true, false, none or a bracketed list; anything else is text."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text


def parse_settings(text: str) -> dict[str, Any]:
    settings = {}
    for item in split_list(text):
        key, equals, value = (part.strip() for part in item.partition("="))
        if not (equals and key and value):
            raise InputError(f"Write the setting {item!r} as name=value, as in n_reads=200.")
        if key in settings:
            raise InputError(f"The setting {key!r} is given twice.")
        settings[key] = parse_value(value)
    return settings


def split_samplers(text: str) -> list[str]:
    """`neal:n_reads=9,n_sweeps=5,sa` is two samplers: a bare setting belongs to the one before."""
    samplers: list[str] = []
    for item in split_list(text):
        if samplers and re.match(r"\w+\s*=", item):
            samplers[-1] += ("," if "=" in samplers[-1] else ":") + item
        else:
            samplers.append(item)
    return samplers
