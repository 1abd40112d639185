"""The manual's examples, links and tutorial."""

import re
import shlex
import sys
import textwrap
import types
from pathlib import Path

import nbclient
import nbformat
import pytest

import qbm

ROOT = Path(__file__).parent.parent
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md")])


def examples(page):
    return re.findall(r"```(python|sh)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page)], ids=lambda page: page.name
)
def test_examples_run(page, cli, monkeypatch):
    if page.stem == "torch":
        pytest.importorskip("torch")
    monkeypatch.setitem(sys.modules, "example", module := types.ModuleType("example"))
    for language, code in examples(page):
        if language == "python":
            exec(textwrap.dedent(code), vars(module))
        for line in code.strip().splitlines() if language == "sh" else ():
            program, *arguments = shlex.split(line)
            assert program == "qbm"
            cli(*arguments)


def test_links_lead_somewhere():
    links = [
        (p, link) for p in PAGES for link in re.findall(r"\]\(([^)#:]+)[)#]", p.read_text("utf-8"))
    ]
    assert (
        links
        and [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
    )


def test_the_api_page_has_every_public_module():
    shown = re.findall(r"automodule:: qbm\.(\w+)", (ROOT / "docs/api.md").read_text("utf-8"))
    modules = [name for name in qbm.__all__ if isinstance(getattr(qbm, name), types.ModuleType)]
    assert set(shown) == {*modules, "torch"}


def test_the_tutorial_runs(tmp_path):
    notebook = nbformat.read(ROOT / "docs/tutorial.ipynb", 4)
    nbclient.execute(notebook, cwd=tmp_path)
    assert (
        sum(
            "image/png" in output.get("data", {})
            for cell in notebook.cells
            for output in cell.get("outputs", [])
        )
        == 2
    )
