"""The cache of compiled code, in a copy of the package; and random streams."""

import os
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest

import qbm
from qbm.support.randomness import stream

PART = "from qbm.support.compute import inlined\n@inlined\ndef part():\n    return {}\n"
WHOLE = """
from qbm.part import part
from qbm.support.compute import kernel
@kernel
def whole():
    return part()
"""


def test_an_upgrade_runs_no_stale_code_and_leaves_none_in_the_package(tmp_path):
    package = tmp_path / "qbm"
    shutil.copytree(Path(qbm.__file__).parent, package, ignore=shutil.ignore_patterns("*cache*"))
    (package / "whole.py").write_text(WHOLE)
    environment = {name: value for name, value in os.environ.items() if "NUMBA" not in name}
    environment |= {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache")}

    def run(value):
        (package / "part.py").write_text(PART.format(value))
        code = "from qbm.whole import whole; print(whole(), len(whole.stats.cache_hits))"
        command = [sys.executable, "-B", "-c", code]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    assert [run(1), run(1), run(2)] == [["1", "0"], ["1", "1"], ["2", "0"]]
    assert not list(package.rglob("*.nb?"))


@pytest.mark.parametrize("seed", [0, 7, 2**32, 2**63 - 1, 2**200 + 5])
@pytest.mark.parametrize("step", [0, np.int64(9), 2**32 - 1, 2**40])
def test_a_stream_is_numpys_for_its_key(seed, step):
    keyed = np.random.SeedSequence(seed, spawn_key=(zlib.crc32(b"use"), step))
    ours, theirs = stream(seed, "use", step), np.random.default_rng(keyed)
    assert ours.random() == theirs.random()
    assert ours.spawn(2)[1].random() == theirs.spawn(2)[1].random()
