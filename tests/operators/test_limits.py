"""Absurd sizes are refused from their description, before any work."""

import h5py
import numpy as np
import pytest
from scipy import sparse

import latentinv as li
from latentinv import operators as op
from latentinv.data.examples import source
from latentinv.data.formats import open_array

SHAPE = (1, 32, 32)
ABSURD = {
    "sparse rows": lambda: op.Matrix(sparse.coo_array((10**9, 1024)), SHAPE),
    "angles": lambda: op.Tomography(SHAPE, 1_000_000),
    "listed angles": lambda: op.Transmission(SHAPE, np.zeros(10_000)),
    "detectors": lambda: op.Tomography(SHAPE, 6, 10**9),
    "sinogram": lambda: op.Tomography(SHAPE, 5000, 5000),
    "angles times pixels": lambda: op.Tomography((1, 1024, 1024), 4000, 10),
    "pitch": lambda: op.FanBeam(SHAPE, detectors=40, pitch=1e-9),
    "sigma": lambda: op.Blur(SHAPE, sigma=300),
    "sigma on a large image": lambda: op.Blur((1, 1024, 1024), sigma=600),
    "kernel": lambda: op.Blur(SHAPE, kernel=np.ones((300, 300))),
    "oversampling": lambda: op.FourierMagnitude(SHAPE, 1000),
    "image": lambda: op.Subsampling((1, 4100, 4100)),
    "photons": lambda: li.PoissonNoise(1e30),
}


@pytest.mark.parametrize("name", ABSURD)
def test_an_absurd_size_is_refused_with_its_limit(name):
    with pytest.raises(li.InputError, match=r"at most|from 1 to") as raised:
        ABSURD[name]()
    assert "\n" not in str(raised.value)


def test_a_huge_covariance_is_refused_before_it_is_copied():
    with pytest.raises(li.InputError, match="at most"):
        li.GaussianNoise(covariance=np.broadcast_to(1.0, (10**6, 10**6)))


def test_small_files_that_declare_absurd_sizes(tmp_path):
    header = "%%MatrixMarket matrix coordinate real general"
    (tmp_path / "a.mtx").write_text(f"{header}\n100000000 64 1\n1 1 1.0\n")
    sparse.save_npz(tmp_path / "a.npz", sparse.csc_array((10**8, 64)))
    for path in tmp_path.iterdir():
        with pytest.raises(li.InputError, match=r"100000000, 64.*at most"):
            open_array(path)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (10**9, 8, 8), "f4", chunks=True)
    with pytest.raises(li.InputError, match=r"1,000,000,000 items.*at most"):
        source(tmp_path / "a.h5", None, None)
