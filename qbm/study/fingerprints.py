"""A digest of a value, with all the user's code and constants that it leads to.

Installed libraries count by name only: their versions are kept with each trial instead.
"""

import dis
import hashlib
import importlib.machinery
import inspect
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from qbm.samplers.budget import SharedBudget

_PACKAGE = Path(__file__).parents[1]
_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
# Another environment's libraries may be lent by a .pth file or PYTHONPATH, unknown to `site`.
_LENT = [folder for folder in sys.path if Path(folder).name in ("site-packages", "dist-packages")]
INSTALLED = tuple(f"{folder}{os.sep}" for folder in (_PACKAGE, *_LIBRARIES, *_LENT))
_LOOK_UPS = ("LOAD_GLOBAL", "LOAD_NAME")


def fingerprint(value: Any, files: set[str] | None = None) -> str:
    """`files` gains the paths of existing files among the texts that `value` leads to."""
    digest = hashlib.sha256()
    for part in _parts(value, {}, ()):
        if files is not None and isinstance(part, str) and os.path.isfile(part):
            files.add(part)
        data = part if isinstance(part, bytes) else part.encode(errors="backslashreplace")
        digest.update(hashlib.sha256(data).digest())
    return digest.hexdigest()


@cache
def source_of_qbm() -> str:
    """In a clone, the code changes while the version does not."""
    return fingerprint([path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py"))])[:12]


def _file(path: str | None) -> Iterator[bytes]:
    if path and not path.startswith(INSTALLED) and os.path.isfile(path):
        yield Path(path).read_bytes()


def _module_file(name: str) -> Iterator[bytes]:
    """Found without importing it."""
    if name != "__main__" and (found := importlib.machinery.PathFinder.find_spec(name)):
        for folder in found.submodule_search_locations or ():
            if not f"{folder}{os.sep}".startswith(INSTALLED):
                yield from (
                    digest for p in sorted(Path(folder).rglob("*.py")) for digest in _file(str(p))
                )
        yield from _file(found.origin)


def _is_users(value: Any) -> bool:
    if isinstance(value, FunctionType):
        return not value.__code__.co_filename.startswith((*INSTALLED, "<frozen"))
    module = value if isinstance(value, ModuleType) else sys.modules.get(value.__module__)
    file = getattr(module, "__file__", None)
    return (
        not file.startswith(INSTALLED) if file else module is None or module.__name__ == "__main__"
    )


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _instructions(inner)


def _definition(value: Any) -> Any:
    """What a function, class or module of the user's is made of."""
    if isinstance(value, FunctionType):
        used = {i.argval for i in _instructions(value.__code__) if i.opname in _LOOK_UPS}
        names = [(name, value.__globals__[name]) for name in sorted(used & {*value.__globals__})]
        return value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__, names
    members = [
        (name, member)
        for name, member in vars(value).items()
        if not name.startswith(("__", "_abc")) or isinstance(member, FunctionType)
    ]
    return getattr(value, "__bases__", ()), members


def _parts(value: Any, seen: dict[int, Any], within: tuple[int, ...]) -> Iterator[str | bytes]:
    """`seen` holds the definitions met so far, and `within` the containers that hold `value`."""
    yield type(value).__qualname__
    inner: Any = ()
    if isinstance(value, bytes):
        yield value
    elif isinstance(value, str | os.PathLike):
        yield (text := os.fspath(value))
        if path := re.match(r"(\w+)[\w.]*:[A-Z]", text):  # a sampler by its import path
            yield from _module_file(path[1])
    elif value is None or isinstance(value, int | float | complex) or id(value) in within:
        yield "again" if id(value) in within else repr(value)
    elif isinstance(value, FunctionType | type | ModuleType):
        yield (
            value.__name__
            if _is_users(value)
            else f"{getattr(value, '__module__', '')} {value.__name__}"
        )
        if id(value) not in seen:
            seen[id(value)] = value
            own = vars(value)
            inner = [_definition(value) if _is_users(value) else own.get("__wrapped__")]
    elif isinstance(value, CodeType):  # without names of files, and numbers of lines
        inner = value.co_code, value.co_consts, value.co_names, value.co_varnames
        for i in dis.get_instructions(value):
            if i.opname == "IMPORT_NAME":
                yield from _module_file(i.argval.partition(".")[0])
    elif isinstance(value, set | frozenset):
        yield from sorted(map(fingerprint, value))
    elif type(value) in (list, tuple, dict):
        inner = value.items() if isinstance(value, dict) else value
    else:
        inner = [_state(value)]
    for item in inner:
        yield from _parts(item, seen, (*within, id(value)))
    yield "end"


def _state(value: Any) -> Any:
    """The function behind a decorator or descriptor, or else what pickling would keep."""
    if isinstance(value, SharedBudget):  # its name is random
        return None
    if isinstance(value, property | cached_property):
        return value.fget if isinstance(value, property) else value.func
    try:
        if isinstance(value, CellType):
            return value.cell_contents
        if callable(wrapped := getattr(value, "__wrapped__", None)):
            return wrapped
        parts = value.__reduce_ex__(4)
    except Exception:  # a lock, a connection or the like has no value to keep
        return None
    return [list(part) if isinstance(part, Iterator) else part for part in parts]
