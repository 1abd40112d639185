"""The field's own formats, each read as the command line reads it."""

import gzip
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse
from sklearn.datasets import dump_svmlight_file

import qbm
from qbm.data import files
from qbm.data.encoding import Encoding
from qbm.data.sources import Source
from qbm.support.console import markdown_table

BITS = np.random.default_rng(1).integers(2, size=(30, 6))
LABELS = BITS[:, 0]
QUICK = ["--sampler", "gibbs", "--updates", 5, "--hidden", 2, "--seed", 0]


def lines(rows, gap="", before=lambda k: ""):
    return "".join(before(k) + gap.join(map(str, row)) + "\n" for k, row in enumerate(rows))


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def whole(path, **options):
    return Source(str(path), test_fraction=0, **options).split()


WRITERS = {
    "joined.dat": lambda path: path.write_text(lines(BITS)),
    "spaced": lambda path: path.write_text(lines(BITS, " ")),
    "rows.test": lambda path: path.write_text(lines(BITS, ",")),
    "rows.csv.gz": lambda path: pd.DataFrame(BITS).to_csv(path, index=False),
    "rows.tsv.bz2": lambda path: pd.DataFrame(BITS).to_csv(path, sep="\t", index=False),
    "saved.txt": lambda path: np.savetxt(path, BITS, header="six bits"),
    "raster.mat": lambda path: io.savemat(path, {"spikes": BITS, "rate": 20}),
    "sparse.mat": lambda path: io.savemat(path, {"spikes": sparse.csc_matrix(BITS * 1.0)}),
    "one.libsvm": lambda path: dump_svmlight_file(BITS, LABELS, str(path), zero_based=False),
    "zero.svm": lambda path: dump_svmlight_file(BITS, LABELS, str(path)),
    "images-idx3-ubyte.gz": lambda path: path.write_bytes(
        gzip.compress(idx((255 * BITS).astype("u1").reshape(-1, 2, 3)))
    ),
}


@pytest.mark.filterwarnings("ignore:Rows left out")
@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_bits(name, tmp_path):
    WRITERS[name](tmp_path / name)
    assert np.array_equal(whole(tmp_path / name).train, BITS)


def test_a_haplotype_table_is_a_binary_model_of_its_sites(tmp_path):
    (path := tmp_path / "t.hapt").write_text(lines(BITS, " ", "Real person{}_A ".format))
    encoding = Encoding.learn(table := whole(path).train)
    assert encoding.kinds is None and np.array_equal(encoding.encode(table), BITS)
    model = qbm.BoltzmannMachine(sampler="exact", n_updates=2).fit(table)
    assert set(model.sample(3)["column1"]) == {"Real"}


@pytest.mark.parametrize(
    "text",
    [
        "AC-U\nACGU\nCC-A\n",
        "A C - U\nA C G U\nC C - A\n",
        ">one, first\nAC\n-U\n>two\nacgu\n\n>three\nCC.A",
    ],
)
def test_letters_are_categorical_sites_over_one_alphabet(text, tmp_path):
    (path := tmp_path / "family").write_text(text)
    table = whole(path).train
    assert ["".join(row[-4:]) for row in table.to_numpy()] == ["AC-U", "ACGU", "CC-A"]
    assert [column.values for column, _ in Encoding.learn(table).used] == [list("-ACGU")] * 4


def test_inserts_of_an_alignment_are_no_sites(tmp_path):
    (path := tmp_path / "t.a3m").write_text(">a\nACkkD\n>b\nA-D\n")
    assert whole(path).train["site3"].tolist() == ["D", "D"]


def test_libsvm_files_agree_whatever_they_omit(cli, tmp_path):
    (tmp_path / "train").write_text("1 0:1 3:1\n-1 1:1 2:1\n" * 10)
    (tmp_path / "test").write_text("-1 1:1 2:1\n")
    data = whole("train", test="test")
    assert data.test[list(data.train)].to_numpy().tolist() == [[0, 1, 1, 0]]
    cli("train", "train", "--model", "rbm-classifier", *QUICK, "--updates", 60, "--out", "run")
    assert json.loads(cli("evaluate", "run", "test", "--json").stdout)["accuracy"] == 1


def test_idx_images_find_their_labels(tmp_path):
    (tmp_path / "a-images-idx3-ubyte").write_bytes(idx(np.full((2, 2, 2), 51, "u1")))
    (tmp_path / "a-labels-idx1-ubyte").write_bytes(idx(np.array([7, 3], "u1")))
    data = whole(tmp_path / "a-images-idx3-ubyte")
    assert data.train == pytest.approx(np.full((2, 4), 0.2))
    assert data.train_labels.tolist() == [7, 3] and data.image_shape == (2, 2)


@pytest.mark.parametrize(
    "names",
    [
        ("train_data", "valid_data", "test_data"),
        ("X_train", "X_val", "X_test"),
        ("train_images", "val_images", "test_images"),
        ("data", "validation", "testdata"),
    ],
)
def test_splits_by_their_usual_names(names, tmp_path):
    parts = np.split(BITS, [20, 24])
    np.savez(tmp_path / "d.npz", **dict(zip(names, parts, strict=True)), inputsize=6)
    data = whole(tmp_path / "d.npz")
    assert all(map(np.array_equal, (data.train, data.validation, data.test), parts))


def test_matrices_are_chosen_and_turned_only_on_request(tmp_path):
    io.savemat(path := tmp_path / "d.mat", {"spikes": BITS.T, "stimulus": BITS})
    with pytest.raises(qbm.InputError, match=r"spikes, stimulus.*--array"):
        whole(path)
    with pytest.warns(UserWarning, match="not used: stimulus"):
        assert np.array_equal(whole(path, sheet="spikes", transpose=True).train, BITS)
    io.savemat(path, {"data": BITS.T, "target": np.eye(2)[LABELS].T})
    with pytest.raises(qbm.InputError, match="--transpose"):
        whole(path)
    assert np.array_equal(whole(path, transpose=True).train_labels, LABELS)


def test_validation_rows_come_from_a_file(cli, tmp_path):
    (tmp_path / "t.train").write_text(lines(BITS[:20], ","))
    (tmp_path / "t.valid").write_text(lines(BITS[20:], ","))
    cli("train", "t.train", "--validation", "t.valid", *QUICK, "--out", "run")
    scored = json.loads(cli("evaluate", "run", "t.valid", "--json").stdout)["log_likelihood"]
    assert qbm.load("run").history_["validation"].iloc[-1] == pytest.approx(scored)
    (tmp_path / "t.valid").write_text(lines(2 * BITS[20:], ","))
    refused = cli("train", "t.train", "--validation", "t.valid", "--dry-run", status=2)
    assert "cannot encode '2'" in refused.stderr


@pytest.mark.parametrize("name", ["d.h5", "d.pkl.gz", "d.json", "d.xls", "d.vcf"])
def test_another_format_gets_a_way_to_convert_it(name, tmp_path):
    (tmp_path / name).write_text("1,2\n")
    with pytest.raises(qbm.InputError, match="To convert it"):
        whole(tmp_path / name)


def test_a_small_file_cannot_unpack_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_TEXT_BYTES", 1000)
    (tmp_path / "d.gz").write_bytes(gzip.compress(b"0,1\n" * 1000))
    (tmp_path / "d.svm").write_text("1 1:1\n1 2000000000:1\n")
    for name in ("d.gz", "d.svm"):
        with pytest.raises(qbm.InputError, match="limit"):
            whole(tmp_path / name)


def test_spins_work_in_arrays_as_in_files(tmp_path):
    spins = 2 * BITS - 1
    spins[:, 1] = 1
    (tmp_path / "t.txt").write_text(lines(spins, " "))
    table, settings = whole(tmp_path / "t.txt").train, {"n_updates": 20, "random_state": 0}
    array, named = (qbm.RBM(2, sampler="sa", **settings).fit(rows) for rows in (spins, table))
    assert np.array_equal(array.score_samples(-spins), named.score_samples(-table))
    assert set(array.sample(50).ravel()) == {-1, 1}
    bits = qbm.RBM(2, sampler="sa", **settings).fit((spins + 1) // 2)
    assert array.score(spins) == bits.score((spins + 1) // 2)
    found = [
        qbm.RBMClassifier(2, "discriminative", **settings).fit(rows, LABELS).predict_proba(-rows)
        for rows in (spins, table)
    ]
    assert np.array_equal(*found)


def test_a_table_and_its_file_give_the_same_model(tmp_path, rng):
    table = pd.DataFrame({"dose_mg": np.arange(1, 201), "heat_index": rng.permutation(200)})
    table = table.assign(x=rng.normal(size=200), ward=rng.choice(["a", "b", None, "c"], 200))
    table = table.assign(ok=table.x > 0, n=pd.array(rng.choice([1, 2, 5, None], 200), "Int64"))
    table.to_csv(tmp_path / "t.csv")
    model = qbm.RBM(2, sampler="gibbs", n_updates=10, weight_decay=0, random_state=0)
    expected = model.fit(table).score_samples(table)
    assert len(model.encoding_.used) == 6
    read = whole(tmp_path / "t.csv").train
    assert np.array_equal(model.fit(read).score_samples(read), expected)


def test_a_file_loads_as_a_data_set_with_three_separate_parts(tmp_path):
    np.save(tmp_path / "rows.npy", np.eye(50))
    data = qbm.data.load(tmp_path / "rows.npy", validation=0.25)
    parts = [part.argmax(axis=1) for part in (data.train, data.validation, data.test)]
    assert [*map(len, parts)] == [30, 10, 10] and len(set(np.concatenate(parts))) == 50


def fasta(path, sequences, name="s{}".format):
    path.write_text("".join(f">{name(k)}\n{row}\n" for k, row in enumerate(sequences)))
    return path


def test_gaps_are_drawn_as_dashes(cli, tmp_path):
    fasta(tmp_path / "f.fa", ["-EL", "-E-", "PEL"] * 4)
    cli("train", "f.fa", *QUICK, "--out", "run")
    drawn = cli("sample", "run", "--n", 40).stdout
    assert "\n-," in drawn and "'" not in drawn


@pytest.mark.parametrize(
    ("sequences", "levels"),
    [(["MNLE", "MXLE", "MNLQ"], "ELMNQ"), (["ACGTACGTAC", "ANGTACGTAC", "ACGTACGTAR"], "ACGT")],
)
def test_an_unknown_residue_or_base_is_missing(sequences, levels, tmp_path):
    site = whole(fasta(tmp_path / "f.fa", sequences)).train["site2"]
    assert site.isna().tolist() == [False, True, False] and "".join(site.cat.categories) == levels


def test_a_letter_that_training_lacked_is_scored_as_rare(cli, tmp_path):
    fasta(tmp_path / "f.fa", ["PEL", "PQL", "PEI"] * 4)
    cli("train", "f.fa", *QUICK, "--updates", 100, "--out", "run")
    scores = []
    for sequence in ("PEL", "PWL"):
        result = cli("evaluate", "run", fasta(tmp_path / "one.fa", [sequence]), "--json")
        scores.append(json.loads(result.stdout)["log_likelihood"])
    assert scores[1] < scores[0] - 1 and "no training row had" in result.stderr


def test_repeated_headers_take_no_unit(tmp_path):
    path = fasta(tmp_path / "f.fa", ["ACG", "ACT"] * 6, lambda k: ["yeast", "worm"][k % 2])
    used = Encoding.learn(whole(path).train).used
    assert [column.name for column, _ in used] == ["site1", "site2", "site3"]


def test_structure_tracks_and_comments_are_no_sequences(tmp_path):
    tracks = ">ss_dssp\nCHH\n>ss_pred PSIPRED\nCHE\n>ss_conf\n987\n"
    (path := tmp_path / "t.a3m").write_text(f";a, b\n{tracks}>a\n; first, of two\nPEL\n>b\nPkQL\n")
    with pytest.warns(UserWarning, match="ss_dssp.*ss_pred.*ss_conf"):
        assert whole(path).train.to_numpy().tolist() == [list("aPEL"), list("bPQL")]


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("3 qid:1 1:1\n2 qid:1 2:0.5\n", [3, 2]),
        ("3\t1:1\n2\t2:0.5\n", [3, 2]),
        ("1e-05 1:1\n2 2:5e-1\n", [1e-5, 2]),
    ],
)
def test_dialects_of_libsvm(text, labels, tmp_path):
    (path := tmp_path / "t").write_text(text)
    data = whole(path)
    assert data.train.to_numpy().tolist() == [[1, 0], [0, 0.5]]
    assert data.train_labels.tolist() == labels


def test_potts_states_are_levels_of_every_column(cli, tmp_path):
    states = 1 + np.arange(63).reshape(21, 3) % 21
    states[:, 2] = 1
    np.savetxt("potts.txt", states, "%d")
    columns = Encoding.learn(whole("potts.txt", categorical=("all",)).train).columns
    assert [column.values for column in columns] == [sorted(set(states.ravel()))] * 3
    cli("train", "potts.txt", "--categorical", "all", *QUICK, "--out", "run")
    assert json.loads(cli("evaluate", "run", "potts.txt", "--json").stdout)["rows"] == 21


@pytest.mark.parametrize("name", ["t.zip", "t.pq", "t.xlsm", "parts"])
def test_other_containers_of_a_table(name, cli, tmp_path):
    table = pd.DataFrame(BITS, columns=list("abcdef"))
    table.to_parquet("t.pq")
    table.to_excel("t.xlsx", index=False)
    (tmp_path / "t.xlsx").rename("t.xlsm")
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.write("t.pq")
        archive.writestr("__MACOSX/._t.pq", "")
    (tmp_path / "parts").mkdir()
    table[:10].to_parquet("parts/0.parquet", index=False)
    table[10:].to_parquet("parts/1.parquet", index=False)
    assert np.array_equal(whole(name).train, BITS)
    assert json.loads(cli("train", name, "--dry-run", "--json").stdout)["rows"] == 24


def test_labels_in_a_cell_array(tmp_path):
    words = np.array(["cat", "horse"], object)[LABELS]
    io.savemat(tmp_path / "d.mat", {"X": BITS, "y": words})
    assert whole(tmp_path / "d.mat").train_labels.tolist() == words.tolist()


def zip_of_two(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a.csv", "1,0\n")
        archive.writestr("b.csv", "1,0\n")


REFUSED = {
    "long.csv": (lambda p: p.write_text(f"a,b\n1,{'x' * 131_073}\n"), "over 131,072 characters"),
    "lists.parquet": (pd.DataFrame({"a": [[1], [2, 3]]}).to_parquet, "'a' has several values"),
    "minus.csv": (lambda p: p.write_text("a,b\n1,0.35-\n2,0.5-\n3,1.5\n"), "Row 2.*in a minus"),
    "many.svm": (lambda p: p.write_text("1,3 1:1 2:1\n 2:1\n"), "several labels"),
    "two.zip": (zip_of_two, "holds 2 files"),
    "list.json": (lambda p: p.write_text('[{"type": "SampleSet"}]'), "one sample set"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_read_gets_its_cause(name, tmp_path):
    write, cause = REFUSED[name]
    write(tmp_path / name)
    with pytest.raises(qbm.InputError, match=cause):
        whole(tmp_path / name)


def test_each_row_gets_its_score(cli):
    table = pd.DataFrame(BITS, columns=list("abcdef"))
    table.to_csv("t.csv", index=False)
    cli("train", "t.csv", *QUICK, "--out", "run")
    mean = json.loads(cli("evaluate", "run", "t.csv", "--out", "s.csv", "--json").stdout)
    scored = pd.read_csv("s.csv")
    each = scored.pop("log_likelihood").to_numpy()
    assert scored.equals(table) and each == pytest.approx(qbm.load("run").score_samples(table))
    assert each.mean() == pytest.approx(mean["log_likelihood"])


def test_a_line_break_stays_in_its_cell():
    assert markdown_table([{"note": "a\r\nb\nc"}]).splitlines()[2:] == ["| a<br>b<br>c |"]


def test_a_wrong_shape_or_label_gets_its_cause(cli, tmp_path):
    np.save("rows.npy", BITS)
    np.save("narrow.npy", BITS[:, :4])
    np.save("turned.npy", BITS.T)
    np.savetxt("rows.txt", BITS, "%d")
    for name in ("rows.npy", "rows.txt"):
        cli("train", name, *QUICK, "--out", name[-3:])
        narrow = cli("evaluate", name[-3:], "narrow.npy", status=2).stderr
        assert " 4 " in narrow and " 6" in narrow and "--transpose" not in narrow
        assert "--transpose" in cli("evaluate", name[-3:], "turned.npy", status=2).stderr
    np.save("raster.npy", np.tile(BITS.T, 3))
    assert "--transpose" in cli("train", "raster.npy", "--dry-run").stderr
    (tmp_path / "t.csv").write_text("a,dose\n" + "1,0.5\n0,1.5\n" * 10)
    assert "real numbers" in cli("train", "t.csv", "--label", "dose", status=2).stderr
    cli("train", "t.csv", "--label", "dose", "--categorical", "dose", *QUICK, "--out", "doses")
    assert json.loads(cli("evaluate", "doses", "t.csv", "--json").stdout)["rows"] == 20
