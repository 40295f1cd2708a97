import gzip
import hashlib
import struct
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import torch

import latentinv as li
from latentinv.data.arrays import read_array
from latentinv.data.idx import TEST, TRAIN

PIXELS = np.arange(24 * 6, dtype=np.uint8).reshape(24, 2, 3)
IDX = struct.pack(">4I", 0x803, *PIXELS.shape) + PIXELS.tobytes()


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    (tmp_path / f"{TEST}.gz").write_bytes(gzip.compress(IDX))
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as http:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{http.server_port}"
        http.shutdown()


def test_a_download_is_kept_only_if_its_checksum_holds(server, tmp_path, monkeypatch):
    data = li.data.MNIST(tmp_path / "root", url=server)
    with pytest.raises(li.InputError, match="SHA256"):
        data.images("test")
    assert not list((tmp_path / "root").iterdir())
    digest = hashlib.sha256((tmp_path / f"{TEST}.gz").read_bytes()).hexdigest()
    monkeypatch.setitem(data.checksums, TEST, f"sha256:{digest}")
    np.testing.assert_allclose(data.images("test")[:, 0], PIXELS / 255, rtol=1e-6)
    with pytest.raises(li.InputError, match="404"):
        data.images("train")


def test_validation_images_are_cut_from_the_training_file(tmp_path):
    (tmp_path / TRAIN).write_bytes(IDX)
    data = li.data.FashionMNIST(tmp_path)
    train, validation = data.images("train"), data.images("validation")
    assert len(validation) == 2
    np.testing.assert_allclose(torch.cat([train, validation])[:, 0], PIXELS / 255, rtol=1e-6)
    (tmp_path / TRAIN).write_bytes(IDX[:-1])
    with pytest.raises(li.InputError, match="cut short"):
        data.images("train")


def test_phantom_splits_share_no_image(phantoms):
    images = torch.cat([phantoms.images(split) for split in ("train", "validation", "test")])
    assert len(images.unique(dim=0)) == len(images) == 8000
    assert (images.min(), images.max()) == (0, 1)


def test_arrays_are_read_whatever_their_layout(tmp_path):
    values = np.arange(6).reshape(2, 3)
    np.save(tmp_path / "é x.npy", np.asfortranarray(values, ">i2"))
    np.savez(tmp_path / "two.npz", a=values, b=-values)
    assert read_array(tmp_path / "é x.npy").tolist() == values.tolist()
    assert read_array(tmp_path / "two.npz", "b").tolist() == (-values).tolist()
    with pytest.raises(li.InputError, match=r"a \(2, 3\), b"):
        read_array(tmp_path / "two.npz")


@pytest.mark.parametrize(
    ("values", "message"), [([{}], "of numbers"), ([np.nan], "NaN"), (["a"], "type")]
)
def test_arrays_of_other_things_are_refused(tmp_path, values, message):
    np.save(tmp_path / "a.npy", np.array(values))
    with pytest.raises(li.InputError, match=message):
        read_array(tmp_path / "a.npy")
