"""The field's own formats, each read as the command line reads it."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse
from sklearn.datasets import dump_svmlight_file

import qbm
from qbm.data import files
from qbm.data.encoding import Encoding
from qbm.data.sources import Source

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
