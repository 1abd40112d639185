"""The studies' measure of memory, by each system's own way."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from qbm.support import memory

GROWTH = """
from qbm.support.memory import peak_bytes
before = peak_bytes()
len(b"x" * 200_000_000)
print(peak_bytes() - before)
"""


def test_the_peak_holds_memory_that_was_freed():
    growth = int(subprocess.check_output([sys.executable, "-c", GROWTH]))
    assert growth == pytest.approx(200e6, rel=0.1)


@pytest.mark.parametrize(("platform", "peak"), [("darwin", 7), ("freebsd14", 7168), ("win32", 9)])
def test_other_systems_need_no_proc_and_windows_no_resource(platform, peak, monkeypatch, tmp_path):
    usage, info = SimpleNamespace(ru_maxrss=7), SimpleNamespace(peak_wset=9)
    resource = SimpleNamespace(RUSAGE_SELF=0, getrusage=lambda _: usage)
    psutil = SimpleNamespace(Process=lambda: SimpleNamespace(memory_info=lambda: info))
    monkeypatch.setitem(sys.modules, "resource", None if platform == "win32" else resource)
    monkeypatch.setitem(sys.modules, "psutil", psutil if platform == "win32" else None)
    monkeypatch.setattr(memory, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(memory, "_STATUS", tmp_path / "missing")
    assert memory.peak_bytes() == peak


@pytest.mark.parametrize("study", ["breadth", "reading"])
def test_the_studies_leave_what_depends_on_the_system_to_it(study):
    source = (Path(__file__).parents[2] / "experiments" / f"{study}.py").read_text()
    assert "/proc" not in source and "resource" not in source
