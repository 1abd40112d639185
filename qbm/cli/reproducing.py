"""`qbm reproduce`: the scripts of `experiments/`, which a wheel holds too."""

import ast
import runpy
import sys
from pathlib import Path

from qbm.support.console import markdown_table, print_json, say
from qbm.support.errors import InputError, check_choice
from qbm.support.files import atomic_write

_PACKAGE = Path(__file__).parents[1]
_FOLDER = (
    _PACKAGE / "experiments"
    if (_PACKAGE / "experiments").is_dir()
    else _PACKAGE.with_name("experiments")
)
_HELPERS = Path("benchmark_helpers")
_BENCHMARKS = ("breadth", "reading", "speed")
_HEADINGS = {
    "paper": "Papers reproduced",
    "study": "Studies of our own",
    "benchmark": "Benchmarks of time and memory",
}


def reproduce(name: str | None, copy: bool, arguments: list[str]) -> None:
    scripts = {path.stem: path for path in sorted(_FOLDER.glob("*.py"))}
    if name is None:
        return _list(scripts, as_json="--json" in arguments)
    check_choice("experiment", name, scripts)
    if copy:
        return _copy(scripts[name])
    before = sys.argv, sys.path
    sys.argv, sys.path = [name, *arguments], [str(_FOLDER), *sys.path]
    try:
        runpy.run_path(str(scripts[name]), run_name="__main__")
    except ModuleNotFoundError as error:
        extra = "torch" if error.name == "torch" else "test"
        raise InputError(
            f"{name} needs {error.name}, which comes with the extra {extra!r}."
        ) from error
    finally:
        sys.argv, sys.path = before


def _kind(name: str) -> str:
    """A paper's script is named for its first author and its year."""
    if name in _BENCHMARKS:
        return "benchmark"
    return "paper" if name[-4:].isdigit() else "study"


def _about(script: Path) -> str:
    docstring = ast.get_docstring(ast.parse(script.read_bytes())) or ""
    return docstring.partition("\n")[0]


def _list(scripts: dict[str, Path], as_json: bool) -> None:
    by_kind: dict[str, list[dict[str, str]]] = {kind: [] for kind in _HEADINGS}
    for name, script in scripts.items():
        by_kind[_kind(name)].append({"name": name, "about": _about(script)})
    if as_json:
        return print_json([row | {"kind": kind} for kind in by_kind for row in by_kind[kind]])
    print("\n\n".join(f"{_HEADINGS[kind]}\n\n{markdown_table(by_kind[kind])}" for kind in by_kind))


def _helpers_of(script: Path) -> list[Path]:
    for node in ast.parse(script.read_bytes()).body:
        if isinstance(node, ast.ImportFrom) and node.module == _HELPERS.name:
            modules = ["__init__", *(alias.name for alias in node.names)]
            return [_HELPERS / f"{module}.py" for module in modules]
    return []


def _copy(script: Path) -> None:
    paths = [Path(script.name), *_helpers_of(script)]
    contents = {path: (_FOLDER / path).read_bytes() for path in paths}
    for path, content in contents.items():
        if path.exists() and path.read_bytes() != content:
            raise InputError(f"{path} exists here, and nothing is overwritten.")
    for path, content in contents.items():
        path.parent.mkdir(exist_ok=True)
        with atomic_write(path) as file:
            file.write(content)
    say(f"Wrote {', '.join(map(str, contents))}. Run it with: python {script.name}")
