"""One call of a function, keyed by everything that decides its result."""

import ast
import hashlib
import inspect
import json
import textwrap
from collections.abc import Callable, Iterator
from functools import cached_property
from types import CodeType
from typing import Any, NamedTuple

from qbm.support.errors import InputError
from qbm.support.files import to_json


class Output(NamedTuple):
    """What a trial returns if it has arrays to keep as well as rows."""

    rows: Any
    arrays: dict[str, Any]


class Trial:
    """`function(**settings)`, which returns rows (a DataFrame, a dict or dicts) or an `Output`.

    Parameters
    ----------
    cost
        A rough figure in CPU seconds, for `--dry-run` and to start long trials first.
    n_fits
        How many models it trains with the setting `sampler`, each of which may spend a QPU budget.
    settings
        Numbers, text and lists. They include the seed.
    """

    def __init__(
        self, function: Callable[..., Any], /, cost: float = 1.0, n_fits: int = 1, **settings: Any
    ) -> None:
        self.function, self.name = function, function.__name__
        self.cost, self.n_fits, self.settings = cost, n_fits, settings

    @cached_property
    def key(self) -> str:
        """Includes the function's code, so that an edited trial is never answered from disk."""
        try:
            settings = to_json(sorted(self.settings.items()))
        except TypeError as error:
            raise InputError(f"A trial's settings must be plain values, but {error}.") from error
        text = json.dumps([settings, sorted(set(_code(self.function, set())))])
        return f"{self.name}-{hashlib.sha256(text.encode()).hexdigest()[:16]}"

    def __str__(self) -> str:
        return f"{self.name}({', '.join(f'{k}={v!r}' for k, v in self.settings.items())})"


def _code(value: Any, seen: set[int], module: str | None = None) -> Iterator[str]:
    """A function's source without comments, and that of all it names in its own script."""
    if isinstance(value, dict | list | tuple):
        for part in value.items() if isinstance(value, dict) else value:
            yield repr(part) if _is_plain(part) else "".join(_code(part, seen, module))
    elif _is_plain(value):
        yield repr(value)
    elif callable(value) and id(value) not in seen:
        seen.add(id(value))
        value = inspect.unwrap(value)
        if not inspect.isfunction(value) or value.__module__ != (module or value.__module__):
            return
        try:
            yield ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(value))))
        except (OSError, SyntaxError):  # typed at a prompt, or a lambda inside a longer statement
            yield repr(
                (value.__code__.co_code, [c for c in value.__code__.co_consts if _is_plain(c)])
            )
        for name in sorted(set(_names(value.__code__)) & value.__globals__.keys()):
            for text in _code(value.__globals__[name], seen, value.__module__):
                yield f"{name}: {text}"


def _is_plain(value: Any) -> bool:
    return value is None or isinstance(value, str | int | float)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
