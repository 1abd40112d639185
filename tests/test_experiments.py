"""Every script from its grid to its figures, at a size too small to mean anything."""

import json
import runpy
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent.parent / "experiments"
TINY = {
    "adachi2015": "--n-rows 200 --n-trials 1 --pretraining 1 --backpropagation 2 --sampler sa",
    "agents": "--preset quick --n-problem-steps 20 --n-pole-steps 99 --n-card-steps 40",
    "amin2018": "--n-units 4 --n-instances 2 --n-updates 15",
    "answers": "--n-runs 1 --n-updates 5 --models wide,QBM --other-samplers []",
    "baselines": "--datasets iris --n-updates 2 --sampler sa",
    "benedetti2016": "--n-updates 4 --graphs chimera --n-seeds 1"
    " --sampler virtual-qpu:topology=chimera,size=2,dead=0",
    "crawford2016": "--n-steps 4 --n-reports 2 --n-runs 16 --sizes 3",
    "dvae": "--preset quick --n-updates 10 --n-seeds 2",
    "hardware": "--sampler virtual-qpu:budget=0.6,size=4 --n-hidden 3 --n-hidden-on-chip 3",
    "levit2017": "--n-steps 2 --gammas 0.5 --sampler virtual-qpu:size=3",
    "mnist": "--n-updates 16 --n-ais-steps 50 --models small,deep",
    "modes": "--n-updates 3 --widths 6 --n-spin-rows 100 --other-samplers []"
    " --quantum-samplers sqa",
    "reading": "--megabytes 0.1",
    "samplers": "--datasets bars-and-stripes --other-samplers cd --n-updates 5 --seconds 0.02",
    "tables": "--preset quick --n-updates 10 --tables diabetes --sampler sa",
    "speed": "--effort 0.01 --n-repeats 1 --quantum-cells []",
}


def test_no_script_is_left_out():
    assert {path.stem for path in FOLDER.glob("*.py")} == {*TINY, "peers"}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TINY, ids=lambda name: name + "-torch" * (name == "dvae"))
def test_a_script_writes_its_tables_and_figures(name, tmp_path, monkeypatch, capsys):
    if name == "dvae":
        pytest.importorskip("torch")
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr(
        sys, "argv", [name, "--out", str(tmp_path), "--jobs", "1", "--json", *TINY[name].split()]
    )
    runpy.run_path(str(FOLDER / f"{name}.py"), run_name="__main__")
    result = json.loads(capsys.readouterr().out)
    assert {".csv", ".png", ".pdf", ".json"} <= {Path(file).suffix for file in result["files"]}
    assert result["tables"] and all(result["tables"].values())


def test_no_arm_of_crawford_replaces_another():
    script = runpy.run_path(str(FOLDER / "crawford2016.py"))
    for text in ("sa:n_sweeps=500", "sqa"):
        settings = script["Settings"](sampler=text)
        used = {trial.settings.get("sampler") for trial in script["grid"](settings)}
        assert used == {None, text, "sa", settings.quantum_sampler}
