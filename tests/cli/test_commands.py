import io
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

import qbm
from qbm.support.spreadsheets import write_xlsx

QUICK = ["--sampler", "sa", "--updates", 30, "--seed", 0]


@pytest.fixture
def survey(tmp_path, rng):
    smoker = rng.integers(2, size=200)
    table = pd.DataFrame(
        {
            "id": [f"{k:04d}" for k in range(200)],
            "smoker": np.where(smoker, "yes", "no"),
            "dose": (10 + 20 * smoker + rng.normal(0, 2, 200)).round(1),
            "ward": np.where(smoker, "=east", rng.choice(["süd", "west"], 200)),
        }
    )
    table.to_csv(tmp_path / "survey.csv", index=False, sep=";", decimal=",")
    return table


def printed(result):
    return pd.read_csv(io.StringIO(result.stdout), dtype={"id": str})


def test_a_spreadsheet_is_sampled_and_imputed_in_its_own_values(cli, survey):
    trained = cli("train", "survey.csv", *QUICK, "--updates", 300, "--out", "run")
    assert "id: left out" in trained.stderr and "no is 0, yes is 1" in trained.stderr
    drawn = printed(cli("sample", "run", "--n", 200))
    assert set(drawn["ward"]) == {"'=east", "süd", "west"}
    assert ((drawn["smoker"] == "yes") == (drawn["ward"] == "'=east")).mean() > 0.9
    holes = survey.assign(smoker=survey["smoker"].mask(survey.index < 50))[
        ["ward", "id", "dose", "smoker"]
    ]
    holes.to_csv("holes.csv", index=False)
    refused = cli("train", "holes.csv", "--label", "smoker", status=2)
    assert "Row 2, column 'smoker' is missing" in refused.stderr
    cli("train", "holes.csv", *QUICK, "--updates", 300, "--test-fraction", 0, "--out", "holed")
    assert printed(cli("impute", "holed", "holes.csv"))["smoker"].equals(survey["smoker"])
    assert json.loads(cli("evaluate", "holed", "holes.csv", "--json").stdout)["rows"] == 200
    assert "50 of 200 rows" in cli("train", "holes.csv", *QUICK, "--drop-missing").stderr
    filled = printed(cli("impute", "run", "holes.csv"))
    assert filled.drop(columns="ward").equals(survey[["id", "dose", "smoker"]])
    assert (
        json.loads(cli("evaluate", "run", "holes.csv", "--drop-missing", "--json").stdout)["rows"]
        == 150
    )
    assert "exists" in cli("impute", "run", "holes.csv", "--out", "holes.csv", status=2).stderr


def test_conditional_draws_and_several_imputations(cli, survey):
    cli("train", "survey.csv", *QUICK, "--updates", 300, "--out", "run")
    drawn = printed(cli("sample", "run", "--n", 50, "--given", "smoker=no", "--sampler", "neal"))
    assert set(drawn["smoker"]) == {"no"} and (drawn["dose"] < 20).mean() > 0.9
    assert "smoker=VALUE" in cli("sample", "run", "--given", "smoker", status=2).stderr
    survey[:3].assign(dose=None).to_csv("holes.csv", index=False)
    filled = printed(cli("impute", "run", "holes.csv", "--draws", 8))
    assert filled["draw"].tolist() == np.repeat(range(1, 9), 3).tolist()
    assert filled["id"].tolist() == ["0000", "0001", "0002"] * 8 and filled["dose"].nunique() > 3
    cli("train", "survey.csv", *QUICK, "--updates", 300, "--label", "smoker", "--out", "labelled")
    assert printed(cli("sample", "labelled", "--given", "smoker=yes"))["dose"].median() > 20
    cli("train", "bars-and-stripes", *QUICK, "--out", "bars")
    assert set(printed(cli("sample", "bars", "--given", "column2=1"))["column2"]) == {1}
    scored = json.loads(cli("evaluate", "bars", "bars-and-stripes", "--json").stdout)
    assert (scored["method"], scored["bound"], scored["converged"]) == ("exact", None, True)


def test_a_classifier_matches_columns_by_name(cli, survey):
    result = cli(
        "train",
        "survey.csv",
        "--label",
        "smoker",
        *QUICK,
        "--validation",
        0.2,
        "--out",
        "run",
        "--json",
    )
    assert json.loads(result.stdout)["accuracy"] == 1 and json.loads(result.stdout)["rows"] == 40
    write_xlsx("new.xlsx", survey[["ward", "dose", "id"]])
    predicted = printed(cli("predict", "run", "new.xlsx"))
    assert predicted["predicted smoker"].equals(survey["smoker"]) and predicted["id"].equals(
        survey["id"]
    )
    assert json.loads(cli("evaluate", "run", "survey.csv", "--json").stdout)["accuracy"] == 1
    respelt = survey.assign(smoker=survey["smoker"] == "yes", note=["-12.5", "NA"] * 100)
    respelt.to_csv("respelt.csv", index=False)
    assert json.loads(cli("evaluate", "run", "respelt.csv", "--json").stdout)["accuracy"] == 1
    assert [
        line.split(",")[4] for line in cli("predict", "run", "respelt.csv").stdout.split("\n")[1:3]
    ] == ["-12.5", "NA"]
    survey.assign(smoker="cat").to_csv("other.csv", index=False)
    assert "no class of the model" in cli("evaluate", "run", "other.csv", status=2).stderr
    assert cli("sample", "run").stdout.startswith("dose,ward")


@pytest.mark.parametrize(
    "options",
    [
        ["--model", "dbm", "--hidden", "3,2", "--sampler", "pt"],
        ["--model", "qbm", "--hidden", 2, "--set", "gamma=0.5"],
        ["--model", "bm", "--graph", "chimera:1"],
        ["--model", "dbn-classifier", "--hidden", 3, "--set", "n_epochs=3"],
        ["--sampler", "openjij:SASampler:n_reads=8"],
    ],
)
def test_every_model_trains_from_arrays(options, cli, tmp_path):
    rows = qbm.data.bars_and_stripes(2)
    np.savez(
        "d.npz",
        X_train=rows.reshape(-1, 2, 2),
        y_train=rows[:, 0],
        X_test=rows[:4],
        y_test=rows[:4, 0],
    )
    trained = json.loads(
        cli("train", "d.npz", "--updates", 4, *options, "--out", "run", "--json").stdout
    )
    again = json.loads(cli("evaluate", "run", "d.npz", "--json").stdout)
    name = "accuracy" if "accuracy" in trained else "log_likelihood"
    assert (
        again[name] == trained[name]
        and again["rows"] == 4
        and (tmp_path / "run/training.png").exists()
    )


def test_unnamed_columns_must_be_as_many_as_in_training(cli, rng):
    np.save("narrow.npy", rng.choice([-1, 1], (30, 4)))
    np.save("wide.npy", rng.choice([-1, 1], (30, 5)))
    assert "no column5" in cli("train", "narrow.npy", "--test", "wide.npy", status=2).stderr
    cli("train", "narrow.npy", *QUICK, "--hidden", 2, "--out", "run")
    assert "no column5" in cli("evaluate", "run", "wide.npy", status=2).stderr
    cli("evaluate", "run", "wide.npy", "--ignore", "column5")


def test_compare(cli, tmp_path):
    options = [
        "--samplers",
        "sa:n_reads=32,n_sweeps=9,cd",
        "--hidden",
        6,
        "--updates",
        60,
        "--seeds",
        2,
        "--jobs",
        1,
    ]
    summary = json.loads(cli("compare", "digits", *options, "--json").stdout)["summary"]
    assert [row["sampler"] for row in summary] == [
        "sa:n_reads=32,n_sweeps=9",
        "cd",
        "independent units",
    ]
    assert all(row["log_likelihood"] > -23 and row["sd"] > 0 for row in summary[:2])
    assert (tmp_path / "runs/compare-digits/compare.png").exists()


def test_compare_shows_annealers_both_ways_and_a_control(cli):
    options = "--hidden", 2, "--updates", 9, "--seeds", 1, "--jobs", 1, "--json"
    summary = json.loads(cli("compare", "bars-and-stripes", *options).stdout)["summary"]
    assert [row["statistics"] for row in summary[:5]] == [
        "a population swept by neal",
        "fresh anneals by neal",
        "a population swept by sa",
        "fresh anneals by sa",
        "a population swept by qbm's kernels, with no annealer",
    ]
    assert [row["anneals_accepted"] is None for row in summary[:5]] == [0, 1, 0, 1, 1]


def test_a_sampler_in_the_working_folder_trains_and_is_named(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", ".")])
    code = "import qbm\nclass Mine(qbm.samplers.Gibbs):\n    name = 'mine'\n"
    (tmp_path / "my_sampler.py").write_text(code)
    printed = cli("train", "bars-and-stripes", "--sampler", "my_sampler:Mine", "--updates", 5)
    assert "Statistics: mine." in printed.stdout


def test_compare_classifiers(cli, survey):
    options = [
        "--label",
        "smoker",
        "--updates",
        40,
        "--seeds",
        1,
        "--jobs",
        1,
        "--test-fraction",
        0.6,
        "--json",
    ]
    summary = json.loads(cli("compare", "survey.csv", "--classify", *options).stdout)["summary"]
    assert len(summary) == 9 and all(row["accuracy"] > 0.95 for row in summary)


def test_audit(cli, tmp_path):
    assert json.loads(cli("audit", "sa", "--json", "--out", "a").stdout)["passed"]
    assert "local minima" in cli("audit", "dwave.samplers:SteepestDescentSampler").stdout
    assert (tmp_path / "a/audit.png").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train", "digit"], "Did you mean 'digits'"),
        (["train", "none.csv"], "no file"),
        (["train", "digits", "--sampler", "sa:num_sweep=5"], "Did you mean 'n_sweeps'"),
        (["train", "digits", "--set", "n_hiden=5"], "Did you mean 'n_hidden'"),
        (["train", "digits", "--hidden", 64, "--sampler", "exact"], "too large"),
        (["train", "iris", "--model", "qbm"], "binary units only"),
        (["train", "survey.csv", "--label", "smokr"], "Did you mean 'smoker'"),
        (["train", "digits", "--out", "."], "nothing is overwritten"),
        (["train", "--resume", "."], "no run.json"),
        (["train", "--resume", ".", "--seed", 1], "leave out --seed"),
        (["compare", "digits", "--samplers", "sa,dwave"], "paid"),
        (["evaluate", "survey.csv", "digits"], "not a qbm model"),
    ],
)
def test_bad_input_is_one_message_and_status_2(arguments, cause, cli, survey, tmp_path):
    assert cause in cli(*arguments, status=2).stderr
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["survey.csv"]


def test_killed_runs_resume_to_the_same_weights(cli, tmp_path):
    train = [
        "train",
        "bars-and-stripes",
        "--sampler",
        "gibbs",
        "--hidden",
        "6",
        "--updates",
        "6000",
        "--seed",
        "3",
    ]
    cli(*train, "--out", "unbroken")
    for number, arguments in (
        (signal.SIGKILL, [*train, "--out", "run"]),
        (signal.SIGTERM, ["train", "--resume", "run"]),
    ):
        checkpoint = tmp_path / "run/checkpoint.qbm"
        before = checkpoint.exists() and checkpoint.stat().st_mtime_ns
        process = subprocess.Popen(
            [sys.executable, "-m", "qbm", *arguments], stderr=subprocess.PIPE, text=True
        )
        while (
            process.poll() is None
            and (checkpoint.exists() and checkpoint.stat().st_mtime_ns) == before
        ):
            time.sleep(0.005)
        time.sleep(0.3)
        process.send_signal(number)
        message = process.communicate()[1]
    assert (
        process.returncode == 1
        and "qbm train --resume run" in message
        and "Traceback" not in message
    )
    cli("train", "--resume", "run")
    assert np.array_equal(qbm.load("run").components_, qbm.load("unbroken").components_)


@pytest.mark.parametrize(
    "words",
    [
        "train nofile.csv", "train digts", "train digits --sampler nael", "sample no.qbm",
        "train ragged.csv", "sample ragged.csv", "train whole.csv --label c",
    ],
)  # fmt: skip
def test_a_mistake_is_refused_before_the_slow_imports(words, tmp_path):
    (tmp_path / "ragged.csv").write_text("a,b\n1,2\n3,4,5\n")
    (tmp_path / "whole.csv").write_text("a,b\n1,2\n3,4\n")
    command = [sys.executable, "-X", "importtime", "-m", "qbm", *words.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2 and "| qbm" in done.stderr
    assert "sklearn" not in done.stderr and "matplotlib" not in done.stderr


def test_every_command_transposes_a_table(cli, rng, tmp_path):
    np.savetxt(tmp_path / "t.csv", rng.random((10, 80)) < 0.4, fmt="%d", delimiter=",")
    options = "t.csv", "--transpose", "--json"
    trained = cli("train", *options, "--test", "t.csv", "--updates", 2, "--out", "m").stdout
    scores = [json.loads(text) for text in (trained, cli("evaluate", "m", *options).stdout)]
    assert scores[0]["log_likelihood"] == pytest.approx(scores[1]["log_likelihood"])
    assert len(json.loads(cli("impute", "m", *options).stdout)["rows"]) == 80


def test_a_folder_may_have_the_name_of_a_data_set(cli):
    cli("train", "digits", "--sampler", "sa", "--updates", 2, "--out", "digits")
    assert "log_likelihood" in cli("evaluate", "digits", "digits").stdout


def test_help_imports_nothing_heavy():
    code = "import sys, qbm.cli.main; print({'numpy', 'numba', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_finished_run_with_a_damaged_model_is_an_error(cli, tmp_path):
    cli("train", "bars-and-stripes", *QUICK, "--out", "run")
    (path := tmp_path / "run/model.qbm").write_bytes(path.read_bytes()[:-100])
    assert "model.qbm is damaged" in cli("train", "--resume", "run", status=2).stderr


def test_a_full_disk_and_full_memory_are_named(cli, survey, monkeypatch):
    def fail_with(error):
        def fail(*arguments):
            raise error

        return fail

    monkeypatch.setattr("os.fsync", fail_with(OSError(28, "No space left on device")))
    message = cli("train", "survey.csv", "--out", "run", status=1).stderr
    assert "No space left on device: 'run/run.json'" in message
    monkeypatch.setattr("qbm.data.text.find_top", fail_with(MemoryError()))
    assert "out of memory. survey.csv" in cli("train", "survey.csv", status=1).stderr


def test_other_scripts_are_printed_whatever_the_locale(tmp_path):
    table = pd.DataFrame({"城市": ["東京", "大阪"] * 3})
    qbm.RBM(1, sampler="exact", n_updates=0).fit(table).save(tmp_path / "m.qbm")
    command = [sys.executable, "-m", "qbm", "sample", tmp_path / "m.qbm"]
    found = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert found.decode().startswith("城市")


def test_compare_is_a_study(cli, survey, tmp_path):
    command = "compare", "survey.csv", "--samplers", "sa", "--updates", 9, "--jobs", 1, "--out", "c"
    assert json.loads(cli(*command, "--dry-run", "--json").stdout)["to_run"] == 4
    first = cli(*command, "--seeds", 1).stdout
    assert "Ran 1 of 3 trials" in (more := cli(*command, "--seeds", 2)).stderr
    assert more.stdout != first and "compare.png" in (tmp_path / "c/report.md").read_text("utf-8")
    assert len(qbm.study.load("c")["machine"]) == 2
    lines = (tmp_path / "survey.csv").read_bytes().splitlines(keepends=True)
    (tmp_path / "survey.csv").write_bytes(b"".join(lines[:-1]))
    assert "has changed" in cli(*command, status=2).stderr
    assert cli(*command, "--redraw").stdout == more.stdout


def test_a_classifier_on_a_graph(cli, tmp_path):
    bits = np.random.default_rng(0).integers(2, size=(200, 3))
    table = pd.DataFrame(bits, columns=list("abc")).assign(kind=np.array(["x", "y"])[bits[:, 1]])
    table.to_csv(tmp_path / "rows.csv", index=False)
    words = "train rows.csv --label kind --model bm-classifier --graph chimera:1 --sampler sa"
    result = cli(*words.split(), "--updates", 300, "--seed", 0, "--json")
    assert json.loads(result.stdout)["accuracy"] > 0.9
