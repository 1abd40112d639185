"""Every script from its grid to its figures, at a size too small to mean anything."""

import json
import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import qbm
from tests.reference import all_spins

FOLDER = Path(__file__).parent.parent / "experiments"
TINY = {
    "adachi2015": "--n-rows 200 --n-trials 1 --pretraining 1 --backpropagation 2 --sampler sa",
    "agents": "--preset quick --n-problem-steps 20 --n-pole-steps 99 --n-card-steps 40",
    "amin2018": "--n-units 4 --n-instances 2 --n-updates 15",
    "answers": "--n-runs 1 --n-updates 5 --models wide,QBM --other-samplers []",
    "baselines": "--datasets iris --n-updates 2 --sampler sa",
    "benedetti2016": "--n-updates 4 --graphs chimera --n-seeds 1"
    " --sampler virtual-qpu:topology=chimera,size=2,dead=0",
    "breadth": "--only bqm,evaluate --factors 1",
    "crawford2016": "--n-steps 4 --n-runs 16 --sizes 3 --papers-sampler sqa:n_reads=4",
    "density": "--effort 0.001",
    "dvae": "--preset quick --n-updates 10 --n-seeds 2",
    "hard_modes": "--preset quick",
    "hardware": "--sampler virtual-qpu:budget=0.6,size=4 --n-hidden 3 --n-hidden-on-chip 3",
    "ising": "--side 3 --n-updates 5 --n-rows 500 --n-draws 100",
    "labels": "--label-counts 60 --n-updates 2",
    "levit2017": "--n-steps 2 --gammas 0.5 --sampler virtual-qpu:size=3",
    "mnist": "--n-updates 16 --n-ais-steps 50 --models small,deep",
    "modes": "--n-updates 3 --widths 6 --n-spin-rows 100 --other-samplers []"
    " --quantum-samplers sqa",
    "niazi2024": "--n-updates 12 --size 3 --n-copies 1 --n-validation-rows 9 --batch-size 8",
    "protocols": "--n-protocols 1 --n-steps 10 --seed 2",
    "reading": "--megabytes 0.1",
    "samplers": "--datasets bars-and-stripes --other-samplers cd --n-updates 5 --seconds 0.02",
    "tables": "--preset quick --n-updates 10 --tables diabetes --sampler sa",
    "speed": "--effort 0.01 --n-repeats 1 --quantum-cells [] --peer-seconds 0.01",
}


def test_no_script_is_left_out():
    assert {path.stem for path in FOLDER.glob("*.py")} == set(TINY)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TINY, ids=lambda name: name + "-torch" * (name == "dvae"))
def test_a_script_writes_its_tables_and_figures(name, cli, tmp_path):
    if name == "dvae":
        pytest.importorskip("torch")
    options = "--out", "out", "--jobs", 1, "--json", *TINY[name].split()
    result = json.loads(cli("reproduce", name, *options).stdout)
    assert {".csv", ".png", ".pdf", ".json"} <= {Path(file).suffix for file in result["files"]}
    assert result["tables"] and all(result["tables"].values())
    links = re.findall(r"\]\((.*?)\)", (tmp_path / "out/report.md").read_text("utf-8"))
    assert len(links) > len(result["tables"]) and set(links) <= set(result["files"])


def test_scripts_are_listed_by_kind(cli):
    rows = json.loads(cli("reproduce", "--json").stdout)
    papers = ["adachi2015", "amin2018", "benedetti2016", "crawford2016", "levit2017", "niazi2024"]
    benchmarks = ["breadth", "reading", "speed"]
    studies = sorted(set(TINY) - {*papers, *benchmarks})
    assert [(row["kind"], row["name"]) for row in rows] == [
        *(("paper", name) for name in papers),
        *(("study", name) for name in studies),
        *(("benchmark", name) for name in benchmarks),
    ]
    assert all(row["about"] for row in rows)
    listing = cli("reproduce").stdout
    order = "Papers", "| niazi2024", "Studies", "| tables", "Benchmarks", "| speed"
    assert sorted(order, key=listing.index) == list(order)
    assert "--n-hidden" in cli("reproduce", "ising", "--help").stdout
    assert "Did you mean 'ising'" in cli("reproduce", "isng", status=2).stderr


def test_scripts_are_copied_but_never_overwritten(cli, tmp_path):
    cli("reproduce", "speed", "--copy")
    written = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.*")}
    helpers = {f"benchmark_helpers/{name}.py" for name in ("__init__", "peers", "trainers")}
    assert written == {"speed.py", *helpers}
    cli("reproduce", "breadth", "--copy")  # the two share the folder of helpers
    for name in ("benchmark_helpers/peers.py", "speed.py"):
        (tmp_path / name).write_text("edited")
        assert f"{Path(name)} exists" in cli("reproduce", "speed", "--copy", status=2).stderr


def test_a_copy_runs_and_its_helpers_are_part_of_a_trials_key(cli, tmp_path):
    cli("reproduce", "breadth", "--copy")
    command = [sys.executable, "breadth.py", "--only", "bqm", "--factors", "1", "--out", "out"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    with (tmp_path / "benchmark_helpers/workloads.py").open("a") as helper:
        helper.write("MISTAKES = []\n")
    refused = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert refused.returncode == 2 and "other settings, code" in refused.stderr


def test_a_wheel_would_hold_every_package_and_the_scripts():
    listed = tomllib.loads((FOLDER.parent / "pyproject.toml").read_text())["tool"]["setuptools"]
    folders = (path.parent.relative_to(FOLDER.parent) for path in FOLDER.parent.glob("qbm/**/*.py"))
    shipped = ("qbm" / path.parent.relative_to(FOLDER.parent) for path in FOLDER.rglob("*.py"))
    assert set(listed["packages"]) == {".".join(f.parts) for f in (*folders, *shipped)}


def test_the_exact_values_and_draws_of_the_ising_model(rng):
    script, spins = runpy.run_path(str(FOLDER / "ising.py")), all_spins(9)
    lattice = spins.reshape(-1, 3, 3)
    energies = -sum((lattice * np.roll(lattice, 1, k)).sum(axis=(1, 2)) for k in (1, 2))
    probabilities = softmax(-energies / 3.0)
    mean = probabilities @ energies
    truth = [
        mean / 9,
        probabilities @ abs(spins.mean(axis=1)),
        probabilities @ (energies - mean) ** 2 / 81,
    ]
    assert list(script["exact_values"](3, 3.0).values()) == pytest.approx(truth, rel=1e-5)
    for temperature in (3.0, 3.3):
        drawn = script["measured"](script["exact_draws"](3, temperature, 100_000, rng), 3, 3.0)
        assert (list(drawn.values()) == pytest.approx(truth, rel=0.01)) == (temperature == 3.0)


def test_crawford_learns_in_the_users_own_maze(cli, tmp_path):
    (tmp_path / "maze.txt").write_bytes("R..P\r\n.#..\r\n".encode("utf-8-sig"))
    options = "--map-file maze.txt --n-hidden 4 --out out --jobs 1 " + TINY["crawford2016"]
    cli("reproduce", "crawford2016", *options.split())
    trials = qbm.study.load(tmp_path / "out").where("learn", part="curves")
    assert {trial.arrays["policy"].shape[-1] for trial in trials} == {7}
    (tmp_path / "maze.txt").write_text("R.\n.")
    assert "Line 2" in cli("reproduce", "crawford2016", *options.split(), status=2).stderr


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "options",
    [
        "amin2018 --n-instances 1 --n-hidden 1 --n-updates 15",
        "benedetti2016 --sampler sa --graphs full --n-hidden 3 --n-updates 4 --n-seeds 1",
        "mnist --models small --n-updates 4",
        "niazi2024 --label x4 --size 2 --n-copies 1 --n-updates 12 --n-validation-rows 9",
    ],
    ids=lambda options: options.split()[0],
)
def test_a_script_takes_the_users_own_rows(options, cli, tmp_path, rng):
    rows = rng.integers(2, size=(60, 5))
    np.save(tmp_path / "own.npy", rows)
    pd.DataFrame(rows).add_prefix("x").to_csv(tmp_path / "own.csv", index=False)
    file = "own.npy" if "mnist" in options else "own.csv"
    cli("reproduce", *options.split(), "--data", file, "--out", "out", "--jobs", 1)
    assert all(str(tmp_path / file) in t.files for t in qbm.study.load(tmp_path / "out").trials)


def test_no_arm_of_crawford_replaces_another():
    script = runpy.run_path(str(FOLDER / "crawford2016.py"))
    for text in ("sa:n_sweeps=500", "sqa"):
        settings = script["Settings"](sampler=text)
        used = {trial.settings.get("sampler") for trial in script["grid"](settings)}
        assert used == {None, text, "sa", settings.quantum_sampler, settings.papers_sampler}
