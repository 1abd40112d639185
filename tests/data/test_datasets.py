import gzip
import hashlib
import http.server
import threading
from functools import partial

import numpy as np
import pooch
import pytest

import qbm
from qbm.data import density, mnist
from qbm.data.rows import Batches, Rows
from qbm.evaluation.likelihood import independent_baseline


@pytest.mark.parametrize(
    ("name", "shape", "baseline"),
    [("digits", (1500, 64), -24.58), ("bars-and-stripes", (30, 16), -11.09)],
)
def test_named_sets(name, shape, baseline):
    data = qbm.data.load(name)
    assert data.train.shape == shape
    assert independent_baseline(Rows(data.train), Rows(data.test)).value == pytest.approx(
        baseline, abs=0.01
    )


def test_each_pass_takes_every_row_once():
    batches = Batches(Rows(np.eye(13)), 5, 0, "test")
    assert sorted(np.concatenate([batches.indices(step) for step in (3, 4, 5)])) == list(range(13))


def test_coarse_graining():
    image = np.zeros((28, 28))
    image[:2], image[2:6, 2:6], image[2:6, 6:8] = 1, 1, 1  # the border, a corner, and half a block
    assert qbm.data.coarse_grain(image.reshape(1, -1)).tolist() == [[0.5] + [0] * 31]


@pytest.fixture
def two_digits(tmp_path, monkeypatch):
    """Files in MNIST's format, served on loopback in place of the mirror."""
    (folder := tmp_path / "mnist").mkdir()
    for name in mnist.CHECKSUMS:
        raw = bytes(16) + bytes([127, 128] * 784) if "images" in name else bytes(8) + bytes([3, 7])
        (folder / name).write_bytes(gzip.compress(raw))
        monkeypatch.setitem(
            mnist.CHECKSUMS, name, hashlib.md5((folder / name).read_bytes()).hexdigest()
        )
    monkeypatch.delenv("QBM_DATA_DIR", raising=False)
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
    with http.server.HTTPServer(
        ("127.0.0.1", 0), partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(mnist, "MIRROR", f"http://127.0.0.1:{server.server_port}/")
        yield folder
        server.shutdown()


@pytest.mark.parametrize("local", [False, True])
def test_mnist_is_fetched_or_read(local, two_digits, monkeypatch):
    if local:
        monkeypatch.setenv("QBM_DATA_DIR", str(two_digits.parent))
    data = qbm.data.load("mnist")
    assert data.train[0, :2].tolist() == [0, 1] and data.test_labels.tolist() == [3, 7]


@pytest.mark.parametrize("local", [False, True])
@pytest.mark.parametrize("harm", [lambda file: file.unlink(), lambda file: file.write_bytes(b"x")])
def test_mnist_is_never_substituted(harm, local, two_digits, monkeypatch):
    if local:
        monkeypatch.setenv("QBM_DATA_DIR", str(two_digits.parent))
    harm(two_digits / "t10k-images-idx3-ubyte.gz")
    with pytest.raises(qbm.InputError, match="set QBM_DATA_DIR"):
        qbm.data.load("mnist")


def test_a_density_benchmark_comes_in_its_own_splits(two_digits, monkeypatch):
    (folder := two_digits / "dna").mkdir()
    texts = {"train": b"0,1\n1,1\n", "valid": b"1,0\n1,0\n", "test": b"0,0\n0,1\n"}
    for part, text in texts.items():
        (folder / f"dna.{part}.data").write_bytes(text)
    monkeypatch.setattr(density, "MIRROR", mnist.MIRROR)
    with pytest.raises(qbm.InputError, match=r"checksum differs.*DIR/density"):
        qbm.data.load("dna")
    sums = [hashlib.sha256(text).hexdigest() for text in texts.values()]
    monkeypatch.setitem(density.CHECKSUMS, "dna", sums)
    data = qbm.data.load("dna")
    assert [part[0].tolist() for part in (data.train, data.validation, data.test)] == [
        [0, 1],
        [1, 0],
        [0, 0],
    ]
