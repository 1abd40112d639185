import importlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib
import pandas as pd
import pytest
from distributed import LocalCluster
from scipy import stats

from qbm import plots, study
from tests.study import script


def in_process(folder, *options):
    script.STUDY.main(["--out", str(folder), "--jobs", "1", *options])


def as_command(folder, *options, trouble=""):
    command = [sys.executable, script.__file__, "--out", folder, *options]
    return subprocess.run(
        command, env=os.environ | {"TROUBLE": trouble}, capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    in_process(folder := tmp_path_factory.mktemp("unbroken"))
    return (folder / "fit.csv").read_text()


def test_a_killed_study_resumes_to_the_same_values(unbroken, tmp_path, capsys):
    assert as_command(tmp_path, "--jobs", "1", trouble="kill").returncode == -9
    assert len(study.load(tmp_path).trials) == 3
    in_process(tmp_path)
    assert "Ran 3 of 6" in capsys.readouterr().err
    assert (tmp_path / "fit.csv").read_text() == unbroken and "'=1+1" in unbroken


def test_a_dying_worker_loses_no_other_trial(tmp_path):
    result = as_command(tmp_path, "--jobs", "2", trouble="kill")
    assert result.returncode == 1 and "seed=3" in result.stderr
    assert study.load(tmp_path)["fit"]["seed"].tolist() == [0, 1, 2, 4, 5]


def test_a_failed_trial_is_reported_and_draws_no_figure(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TROUBLE", "raise")
    with pytest.raises(SystemExit, match="1"):
        in_process(tmp_path)
    assert "failed on purpose" in capsys.readouterr().err
    assert len(study.load(tmp_path).trials) == 5 and not (tmp_path / "scores.png").exists()


def test_a_cluster_that_shares_no_folder_gives_the_same_values(unbroken, tmp_path, monkeypatch):
    for name in ("workers", "client"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "workers")
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        monkeypatch.chdir(tmp_path / "client")
        result = as_command("out", "--scheduler", cluster.scheduler_address)
        assert cluster.scheduler.n_tasks == 6, result.stderr
    assert (tmp_path / "client/out/fit.csv").read_text() == unbroken
    assert not list((tmp_path / "workers").rglob("*.qbm"))


def test_a_folder_is_extended_and_redrawn_but_never_overwritten(tmp_path, monkeypatch, capsys):
    in_process(tmp_path, "--n-seeds", "2")
    in_process(tmp_path, "--set", "sizes=2,3", "--n-seeds", "4")
    assert "Ran 6 of 8" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="2"):
        in_process(tmp_path, "--sampler", "cd")
    (tmp_path / "scores.pdf").unlink()
    monkeypatch.setenv("TROUBLE", "raise")
    in_process(tmp_path, "--redraw")
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert (
        (tmp_path / "scores.pdf").exists()
        and manifest["seeds"] == [0, 1, 2, 3]
        and "numba" in manifest["versions"]
    )


SCRIPT = """
import functools
import numpy as np
import pandas as pd
import helpers
from dataclasses import dataclass
from sklearn.svm import SVC
SIZES, RATES, TABLE = (64, 16), np.arange(2000), pd.DataFrame({"a": [10]})
MODELS = {"first": functools.partial(max, 11), "second": SVC(C=12), "third": {"x", "y"}}
@dataclass
class Layer:
    width: int = 13
    @property
    def depth(self): return 14
@functools.cache
def cached(): return 15
def scaled(factor): return lambda x: factor * x
twice = scaled(17)
def unused(): return 18
def fit(data, seed=19):  # a comment
    import lazy
    return SIZES, RATES, TABLE, MODELS, Layer(), cached(), twice(1), helpers.f(), fit
"""
FILES = {"helpers.py": "N = 20\ndef f(): return N", "lazy.py": "M = 21"}


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        *[(str(n), "999", True) for n in (10, 11, 12, 13, 14, 15, 17, 19)],
        *[(text, "= 999", True) for text in ("= 20", "= 21")],
        ("(64, 16)", "(16, 64)", True),
        ("np.arange(2000)", "np.arange(2000) * (np.arange(2000) != 1000)", True),
        ('"y"', '"z"', True),
        ("18", "999", False),
        ("a comment", "another\n", False),
    ],
)
def test_a_key_follows_all_that_a_trial_uses(old, new, matters, tmp_path, monkeypatch):
    def key(old="", new=""):
        for name, text in (FILES | {"script.py": SCRIPT}).items():
            (tmp_path / name).write_text(text.replace(old, new))
        importlib.invalidate_caches()
        for name in ("script", "helpers"):
            monkeypatch.delitem(sys.modules, name, raising=False)
        return study.Trial(importlib.import_module("script").fit, data="rows.csv").key

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    assert key() == key() and (key() != key(old, new)) == matters


def reads_and_writes(name):
    with open("log.txt", "a") as log:
        log.write("ran")
    return {"value": int((Path("data") / f"{name}.txt").read_text())}


def test_libraries_lent_by_another_environment_count_by_name_only(tmp_path):
    program = "import library, qbm.study.fingerprints as f; print(f.fingerprint(library.scale))"
    for name, n_digests in (("site-packages", 1), ("own", 2)):
        folder = tmp_path / name
        folder.mkdir()
        environment = os.environ | {"PYTHONPATH": str(folder)}
        digests = set()
        for factor in (2, 30):
            (folder / "library.py").write_text(f"def scale(x): return {factor} * x")
            digests.add(subprocess.check_output([sys.executable, "-c", program], env=environment))
        assert len(digests) == n_digests


def test_a_result_is_not_served_once_its_data_has_changed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    Path("data/a.txt").write_text("1")
    trials = [study.Trial(reads_and_writes, name="a")]
    run = study.Study("files", script.Settings, lambda _: trials, lambda *_: []).main
    for _ in range(2):
        run(["--jobs", "1"])
    Path("data/a.txt").write_text("22")
    with pytest.raises(SystemExit, match="2"):
        run(["--jobs", "1"])
    assert "a.txt has changed" in capsys.readouterr().err and Path("log.txt").read_text() == "ran"


def test_trials_of_another_version_are_served_only_with_a_word(tmp_path, monkeypatch, capsys):
    in_process(tmp_path, "--n-seeds", "2")
    assert "were made by" not in capsys.readouterr().err
    later = study.results.versions() | {"qbm-anneal": "99"}
    monkeypatch.setattr(study.results, "versions", lambda: later)
    for options in (["--n-seeds", "3"], ["--redraw"]):
        in_process(tmp_path, *options)
        assert "2 of 3 trials were made by qbm-anneal 0." in capsys.readouterr().err
    assert [*json.loads((tmp_path / "manifest.json").read_text())["other_versions"].values()] == [2]


def test_workers_end_with_a_killed_study(tmp_path):
    """The workers hold the pipe, so it closes only when they have ended."""
    command = [sys.executable, script.__file__, "--out", tmp_path, "--jobs", "2"]
    process = subprocess.Popen(
        command, env=os.environ | {"TROUBLE": "hang"}, stdout=subprocess.PIPE
    )
    assert process.stdout.readline() == b"hanging\n"
    process.kill()
    process.communicate(timeout=30)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--set", "n_seed=2"], "Did you mean 'n_seeds'"),
        (["--n-seeds", "many"], "whole number"),
        (["--sampler", "nael"], "Did you mean 'neal'"),
        (["--sampler", "dwave"], "up to 180 seconds of paid QPU"),
    ],
)
def test_bad_options_are_refused_before_any_trial(options, cause, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        in_process(tmp_path / "out", *options)
    assert cause in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_dry_run_runs_nothing(tmp_path, capsys):
    in_process(tmp_path / "out", "--dry-run", "--json")
    assert json.loads(capsys.readouterr().out)["to_run"] == 6 and not (tmp_path / "out").exists()


def test_intervals_are_welchs(rng):
    first, second = rng.normal(2, 1, 30), rng.normal(0, 2, 50)
    found, expected = (
        study.difference(first, second),
        stats.ttest_ind(first, second, equal_var=False),
    )
    assert (found["low"], found["high"]) == pytest.approx(tuple(expected.confidence_interval()))
    assert found["verdict"] == "holds" and study.difference(second, first)["verdict"] == "reversed"


@pytest.mark.parametrize("version", [1, 2, 3])
def test_stored_studies_redraw(version, tmp_path, capsys):
    stored = Path(__file__).parents[1] / f"fixtures/format-{version}/study"
    name = json.loads((stored / "manifest.json").read_text())["study"]
    drawn = study.Study(name, script.Settings, script.grid, lambda _, r: [("again", r["square"])])
    drawn.main(["--out", str(shutil.copytree(stored, tmp_path / "study")), "--redraw"])
    assert (tmp_path / "study/again.csv").read_text() == (stored / "square.csv").read_text()
    assert version == 3 or "made by qbm-anneal 0." in capsys.readouterr().err


def test_a_pdf_has_no_type_3_font(tmp_path):
    figure, _ = plots.figure(title="Text")
    plots.save(figure, tmp_path / "figure")
    pdf = (tmp_path / "figure.pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf


def test_an_arm_keeps_its_colour_and_figures_follow_the_users_style():
    table = pd.DataFrame({"arm": list("abc"), "x": 0, "y": 0})
    style = {"axes.prop_cycle": matplotlib.cycler(color=["r", "g", "b"]), "axes.spines.left": False}
    with matplotlib.rc_context(style), plots.one_colour_each():
        _, axes = plots.figure(1, 2)
        for panel, rows in zip(axes, (table[:2], table[:0:-1]), strict=True):
            plots.band(panel, rows, "x", "y", "arm")
    assert [[line.get_color() for line in panel.lines] for panel in axes] == [
        ["r", "g"],
        ["b", "g"],
    ]
    assert not axes[0].spines["left"].get_visible()
