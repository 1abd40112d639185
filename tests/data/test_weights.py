"""Sample sets and weighted tables as data, and the splits of repeated rows."""

import json

import dimod
import networkx as nx
import numpy as np
import pandas as pd
import pytest

import qbm
from qbm.cli.baselines import Baseline
from qbm.data.rows import Rows
from qbm.data.sources import Source
from qbm.evaluation.likelihood import independent_baseline

TRUTH = dimod.BQM({7: 0.2, 3: 0.0, 12: -0.3}, {(7, 3): -0.7, (3, 12): 0.4}, 0, "SPIN")
QUICK = ["--sampler", "gibbs", "--updates", 5, "--hidden", 2, "--seed", 0]


def reads_of(bqm, order=None):
    """Every state, as often as 20,000 reads would have it."""
    states = dimod.ExactSolver().sample(bqm)
    weights = np.exp(-states.record.energy)
    order = order or list(bqm.variables)
    return dimod.SampleSet.from_samples(
        (states.to_pandas_dataframe()[order].to_numpy(), order),
        bqm.vartype,
        states.record.energy,
        num_occurrences=np.rint(20_000 * weights / weights.sum()).astype(int),
        chain_break_fraction=np.linspace(0, 0.1, len(states)),
        sort_labels=False,
    )


READS = reads_of(TRUTH)
SHARES = READS.record.num_occurrences / READS.record.num_occurrences.sum()
BEST = SHARES @ np.log(SHARES)


def assert_true_couplings(model, label=str):
    found = model.to_bqm("SPIN")
    assert set(found.variables) == set(map(label, TRUTH.variables))
    for u, v in [(7, 3), (3, 12), (7, 12)]:
        expected = TRUTH.get_quadratic(u, v, default=0)
        assert found.get_quadratic(label(u), label(v), 0) == pytest.approx(expected, abs=0.03)


def printed(result):
    return json.loads(result.stdout)


@pytest.mark.parametrize("form", ["copy", "to_serializable", "to_pandas_dataframe"])
def test_a_sample_set_gives_its_couplings(form):
    reads = getattr(READS, form)()
    model = qbm.BoltzmannMachine(sampler="exact", n_updates=400, random_state=0)
    assert_true_couplings(model.fit(reads, validation=reads))
    assert model.score(reads) == pytest.approx(BEST, abs=1e-3)
    assert model.history_["validation"].iloc[-1] == pytest.approx(model.score(reads))
    assert model.score(reads_of(TRUTH, [12, 7, 3])) == pytest.approx(model.score(reads))
    assert model.score(reads, sample_weight=1) == pytest.approx(model.score_samples(reads).mean())
    assert model.complete(reads)["num_occurrences"].sum() == READS.record.num_occurrences.sum()
    assert model.partial_fit(reads).score(reads) == pytest.approx(BEST, abs=0.02)


def test_variables_find_their_units_by_label():
    graph = nx.path_graph([12, 3, 7])
    model = qbm.BoltzmannMachine(graph, sampler="exact", n_updates=400, random_state=0)
    assert_true_couplings(model.fit(READS), int)
    given = qbm.BoltzmannMachine.from_bqm(TRUTH)
    assert given.score(reads_of(TRUTH, [12, 7, 3])) == pytest.approx(BEST, abs=1e-4)
    with pytest.raises(qbm.InputError, match="Relabel"):
        given.score(READS.relabel_variables({7: 8}, inplace=False))
    with pytest.raises(qbm.InputError, match="Relabel"):
        model.fit(READS.relabel_variables({7: 8}, inplace=False))
    numbered = TRUTH.relabel_variables({7: 0, 3: 1, 12: 2}, inplace=False)
    rows = np.repeat(READS.record.sample, READS.record.num_occurrences // 10, axis=0)
    unnamed = qbm.BoltzmannMachine(sampler="exact", n_updates=400, random_state=0).fit(rows)
    assert unnamed.score(reads_of(numbered, [2, 0, 1])) == pytest.approx(BEST, abs=2e-3)


def test_a_classifier_counts_the_reads():
    table = pd.DataFrame({"s": [1, 1, -1, -1], "num_occurrences": [90, 10, 10, 90]})
    labels = ["up", "down", "up", "down"]
    model = qbm.RBMClassifier(2, "discriminative", n_updates=300, random_state=0)
    model.fit(table, labels, validation=(table, ["up", "new", "up", "down"]))
    assert model.score(table, labels) == pytest.approx(0.9)
    assert model.predict_proba(table)[0, 1] == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("name", ["reads.csv", "reads.json"])
def test_saved_reads_give_their_couplings_on_the_command_line(name, cli, tmp_path):
    READS.to_pandas_dataframe().to_csv("reads.csv")
    (tmp_path / "reads.json").write_text(json.dumps(READS.to_serializable()))
    (tmp_path / "edges.txt").write_text("12 3\n3 7\n")
    options = ["--model", "bm", "--graph", "edges.txt", "--sampler", "exact", "--updates", 400]
    result = printed(cli("train", name, *options, "--seed", 0, "--out", "run", "--json"))
    assert (result["total_weight"], result["test_in_training"]) == (4000, 1)
    assert_true_couplings(qbm.load("run"))
    reads_of(TRUTH, [12, 7, 3]).to_pandas_dataframe().to_csv("other.csv", index=False)
    scored = printed(cli("evaluate", "run", "other.csv", "--json"))
    assert scored["log_likelihood"] == pytest.approx(BEST, abs=2e-3)
    tested = printed(cli("train", name, *options, "--test", "other.csv", "--json"))
    assert tested["log_likelihood"] == pytest.approx(BEST, abs=2e-3)


def test_a_first_column_of_counts_serves_every_command(cli):
    np.savetxt(
        "reads.txt", np.column_stack([READS.record.num_occurrences, READS.record.sample]), "%d"
    )
    options = ["reads.txt", "--weights", "column1", "--model", "bm", "--updates", 400]
    cli("train", *options, "--sampler", "exact", "--validation", 0.1, "--out", "run")
    for again in ([], ["--weights", "column1"]):
        scored = printed(cli("evaluate", "run", "reads.txt", *again, "--json"))
        assert scored["log_likelihood"] == pytest.approx(BEST, abs=2e-3)
    once = ["--samplers", "exact", "--seeds", 1, "--jobs", 1, "--test-fraction", 0, "--json"]
    fitted, independent = printed(cli("compare", *options, *once))["summary"]
    assert fitted["log_likelihood"] == pytest.approx(BEST, abs=2e-3)
    on = SHARES @ (READS.record.sample > 0)
    expected = on @ np.log(on) + (1 - on) @ np.log(1 - on)
    assert independent["log_likelihood"] == pytest.approx(expected, abs=1e-4)


def test_weights_leave_a_column_named_energy_alone(cli, tmp_path):
    rows = ["1,hot,900", "1,cold,100", "0,hot,100", "0,cold,900"]
    (tmp_path / "t.csv").write_text("\n".join(["energy,state,n", *rows]))
    options = ["t.csv", "--weights", "n", "--label", "state", "--updates", 200, "--json"]
    result = printed(cli("train", *options, "--sampler", "gibbs", "--hidden", 2, "--seed", 0))
    right = result["accuracy"]
    assert right == pytest.approx(0.9, abs=0.05)
    assert result["stderr"] == pytest.approx(np.sqrt(right * (1 - right) / 400))


def test_baselines_count_the_rows():
    table = pd.DataFrame({"s": [1, 1, 0, 0], "num_occurrences": [9, 1, 1, 9]})
    (baseline := Baseline("linear SVM", 0)).fit(table, list("abab"))
    assert baseline.score(table, list("abab")) == pytest.approx(0.9)


def test_the_error_of_sampled_rows_follows_their_weights(monkeypatch, force_sampling):
    def each_within_one(path, near, effort, rng):
        return [qbm.Estimate(0.0, 1.0, "sampled")] * path.problem.batch

    model = qbm.BoltzmannMachine.from_bqm(TRUTH)
    model.score([[0, 0, 0]])  # which keeps the exact ln Z
    force_sampling()
    monkeypatch.setattr("qbm.evaluation.solving.annealed_log_z", each_within_one)
    rows = [[0, np.nan, np.nan], [np.nan, np.nan, 1]]
    found = model.log_likelihood(rows, sample_weight=[9, 1])
    assert found.stderr == pytest.approx(np.hypot(0.9, 0.1))


def test_independent_units_take_whole_weights_as_repeats():
    rows, counts = np.array([[0, 1], [1, np.nan], [1, 0]]), np.array([5, 1, 2])
    counted, repeated = Rows(rows, weights=counts * 1.0), Rows(rows.repeat(counts, axis=0))
    expected = independent_baseline(repeated, repeated).value
    assert independent_baseline(counted, counted).value == pytest.approx(expected)


@pytest.mark.parametrize("count", ["-2", "", "7.901"])
def test_a_bad_count_gets_its_row(count, tmp_path):
    (path := tmp_path / "t.csv").write_text(f"a,b,num_occurrences\n1,0,5\n0,1,{count}\n1,1,2\n")
    with pytest.raises(qbm.InputError, match="Row 3 has the count"):
        qbm.data.load(path)


def test_a_retyped_header_is_not_taken_for_features():
    with pytest.raises(qbm.InputError, match="as dimod spells them"):
        qbm.RBM(2).fit(READS.to_pandas_dataframe().rename(columns=lambda name: str(name).upper()))


def test_a_split_divides_counts_but_not_other_weights(tmp_path):
    table = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "n": [400, 300, 200, 100]})
    table.assign(share=table["n"] / 7).to_csv(path := tmp_path / "t.csv", index=False)
    data = Source(str(path), weights="n", ignore=("share",)).split()
    train, test = data.train.iloc[:, -1], data.test.iloc[:, -1]
    assert (train + test).tolist() == [400, 300, 200, 100] and test.sum() == 200
    for source in (
        Source(str(path), weights="share", ignore=("n",)),
        Source(str(path), weights="n", ignore=("share",), split_distinct=True),
    ):
        data = source.split()
        assert (len(data.train), len(data.test), data.test_in_training) == (3, 1, 0)


def test_repeated_rows_are_told_and_can_be_kept_apart(cli, tmp_path, rng):
    family = ["".join(rng.choice(list("ACGT"), 10)) for _ in range(30)]
    records = [f">s{k}\n{family[n]}\n" for k, n in enumerate(rng.integers(30, size=60))]
    (tmp_path / "f.fasta").write_text("".join(records))
    data = qbm.data.load("f.fasta")
    train, test = ([tuple(row[1:]) for row in part.to_numpy()] for part in (data.train, data.test))
    share = np.mean([row in train for row in test])
    assert 0 < share < 1 and data.test_in_training == share
    quick = [*QUICK, "--set", "weight_decay=0"]
    assert f"{100 * share:.3g}% of the test rows also" in cli("train", "f.fasta", *quick).stdout
    apart = printed(cli("train", "f.fasta", *quick, "--split-distinct", "--json"))
    assert apart["test_in_training"] == 0
    once = ["--samplers", "gibbs", "--seeds", 1, "--jobs", 1, "--json"]
    compared = printed(cli("compare", "f.fasta", *quick[2:], *once))
    assert compared["summary"][0]["test_in_training"] == pytest.approx(share)


def test_distinct_rows_of_an_array_fall_in_one_part_each(tmp_path):
    np.save(tmp_path / "rows.npy", np.tile(np.eye(20), (3, 1)))
    data = qbm.data.load(tmp_path / "rows.npy", validation=0.25, split_distinct=True)
    parts = [set(part.argmax(axis=1)) for part in (data.train, data.validation, data.test)]
    assert [*map(len, parts)] == [12, 4, 4] and len(set.union(*parts)) == 20
