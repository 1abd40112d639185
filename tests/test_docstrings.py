"""Every public name documents its own parameters, with an example that runs."""

import ast
import doctest
import inspect
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import qbm
from qbm.support.docstrings import entries, sections
from qbm.training.learner import Learner

MODULES = ["baselines", "core", "data", "ising", "plots", "rl", "samplers", "study"]
MODULES += ["torch"] * bool(find_spec("torch"))
HOMES = {"qbm": qbm} | {name: getattr(qbm, name) for name in MODULES}
PUBLIC = {
    f"{home}.{name}": item
    for home, module in HOMES.items()
    for name in module.__all__
    if inspect.isfunction(item := getattr(module, name))
    or (inspect.isclass(item) and item.__module__.startswith("qbm"))
    if not (inspect.isclass(item) and issubclass(item, Exception))
}
PYTORCHS_OWN = {"get_extra_state", "set_extra_state", "extra_repr"}


def undocumented(item):
    parts = sections(item.__doc__)
    described = entries(parts.get("Parameters", "")) | entries(parts.get("Attributes", ""))
    names = set(inspect.signature(item).parameters) - {"self"}
    return {name for name in names if "\n" not in described.get(name, "")}


@pytest.mark.parametrize("name", PUBLIC)
def test_parameters_are_described_and_the_example_runs(name, tmp_path, monkeypatch):
    parts = sections(PUBLIC[name].__doc__)
    assert parts[""] and not undocumented(PUBLIC[name])
    monkeypatch.chdir(tmp_path)
    names = {"qbm": qbm, "np": np, "__name__": "example"}
    example = doctest.DocTestParser().get_doctest(parts["Examples"], names, name, None, 0)
    assert example.examples
    assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, item in PUBLIC.items()
        if name in ("rl.Maze", "torch.Boltzmann") or Learner in getattr(item, "__mro__", ())
    ],
)
def test_the_methods_of_what_users_hold_are_described(name):
    ours = [kind for kind in PUBLIC[name].__mro__ if kind.__module__.startswith("qbm")]
    for member in {member for kind in ours for member in vars(kind)} - PYTORCHS_OWN:
        item = getattr(PUBLIC[name], member)
        if member[0] != "_" and (inspect.isroutine(item) or isinstance(item, property)):
            is_ours = callable(item) and item.__module__.startswith("qbm")
            assert item.__doc__ and not (is_ours and undocumented(item)), member


def test_a_parameter_without_a_description_is_found():
    def example(first, second, third):
        """Parameters
        ----------
        first
            Described.
        second
        """

    assert undocumented(example) == {"second", "third"}


def test_type_checkers_are_told_of_every_name():
    (guarded,) = (n for n in ast.parse(Path(qbm.__file__).read_bytes()).body if type(n) is ast.If)
    imports = [node for node in guarded.body if node.names[0].name != "torch"]
    exec(compile(ast.Module(imports, []), "", "exec"), told := {})
    assert all(told[name] is getattr(qbm, name) for name in qbm.__all__)
