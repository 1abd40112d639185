"""`qbm reproduce`: the scripts of `experiments/`, which a wheel holds too."""

import ast
import runpy
import sys
from pathlib import Path

from qbm.support.console import print_json, print_table, say
from qbm.support.errors import InputError, check_choice
from qbm.support.files import atomic_write

_PACKAGE = Path(__file__).parents[1]
_FOLDER = (
    _PACKAGE / "experiments"
    if (_PACKAGE / "experiments").is_dir()
    else _PACKAGE.with_name("experiments")
)


def _scripts() -> dict[str, Path]:
    """Without the modules that they import."""
    paths = sorted(_FOLDER.glob("*.py"))
    return {path.stem: path for path in paths if b'__name__ == "__main__"' in path.read_bytes()}


def _with_helpers(script: Path) -> list[Path]:
    imports = (node for node in ast.parse(script.read_bytes()).body if isinstance(node, ast.Import))
    beside = (_FOLDER / f"{alias.name}.py" for node in imports for alias in node.names)
    return [script, *filter(Path.exists, beside)]


def reproduce(name: str | None, copy: bool, arguments: list[str]) -> None:
    scripts = _scripts()
    if name is None:
        texts = (ast.get_docstring(ast.parse(path.read_bytes())) or "" for path in scripts.values())
        rows = [{"name": n, "about": t.split("\n")[0]} for n, t in zip(scripts, texts, strict=True)]
        return print_json(rows) if "--json" in arguments else print_table(rows)
    check_choice("experiment", name, scripts)
    if copy:
        return _copy(_with_helpers(scripts[name]))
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


def _copy(paths: list[Path]) -> None:
    for path in paths:
        if Path(path.name).exists() and Path(path.name).read_bytes() != path.read_bytes():
            raise InputError(f"{path.name} exists here, and nothing is overwritten.")
    for path in paths:
        with atomic_write(path.name) as file:
            file.write(path.read_bytes())
    say(f"Wrote {', '.join(path.name for path in paths)}. Run it with: python {paths[0].name}")
