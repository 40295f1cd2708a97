"""Seconds for each reader and operator, at a usual size and at ten times that."""

import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import tifffile
import torch
from PIL import Image
from problems import header, row
from scipy import io, sparse
from scipy.sparse.linalg import aslinearoperator

import latentinv as li
from latentinv import operators as op
from latentinv.data.arrays import read_batch
from latentinv.data.formats import open_array


def seconds(work):
    """The best of three."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def folder_of(path, images):
    path.mkdir()
    for number, image in enumerate(images):
        Image.fromarray(image).save(path / f"{number:05}{path.suffix}")


def hdf5(path, images):
    with h5py.File(path, "w") as file:
        file["x"] = images


def matlab_hdf5(path, images):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["x"] = images.T
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


WRITERS = {
    "folder.png": folder_of,
    "folder.jpg": folder_of,
    "folder.tif": folder_of,
    "stack.tif": tifffile.imwrite,
    "a.npy": np.save,
    "a.npz": np.savez_compressed,
    "a.h5": hdf5,
    "a.mat": lambda path, images: io.savemat(path, {"x": images}),
    "v73.mat": matlab_hdf5,
    "a.csv": lambda path, images: np.savetxt(path, images.reshape(len(images), -1), "%d", ","),
}


def readers(count):
    images = (255 * li.data.Phantoms(count=count).images("train")[:, 0]).byte().numpy()
    with tempfile.TemporaryDirectory() as folder:
        for name, write in WRITERS.items():
            write(path := Path(folder, name), images)
            yield f"Examples, `{name}`", seconds(lambda: li.data.Files(path, batch_axis="first"))
        path = Path(folder, "folder.png")
        yield "Measurements, `folder.png`", seconds(lambda: read_batch(path, None, [(1, 32, 32)]))
        io.mmwrite(path := Path(folder, "a.mtx"), sparse.csr_array(images.reshape(count, -1)))
        yield "Matrix, `a.mtx`", seconds(lambda: open_array(path).read(sparse=True))


def operators(side):
    shape, x = (1, side, side), torch.rand(32, 1, side, side)
    band = sparse.diags([1.0] * 9, range(9), (side**2, side**2)).tocsr()
    makers = {
        "`blur`": lambda: op.Blur(shape, 2.0),
        "`tomography`, 30 angles": lambda: op.Tomography(shape, 30),
        "`fan_beam`, 30 angles": lambda: op.FanBeam(shape, 30),
        "`transmission`, 30 angles": lambda: op.Transmission(shape, 30),
        "`fourier_magnitude`": lambda: op.FourierMagnitude(shape),
        "`subsampling`": lambda: op.Subsampling(shape),
        "`subsampling`, own masks": lambda: op.Subsampling(shape, mask=x[:, 0] < 0.2),
        "`downsampling`": lambda: op.Downsampling(shape),
        "`mri`": lambda: op.MRI(shape),
        "`sensing`, 100 rows": lambda: op.Sensing(shape),
        "`matrix`, sparse": lambda: op.Matrix(band, shape, "F"),
        "SciPy adapter": lambda: op.adapt(aslinearoperator(band), shape),
        "`composed`": lambda: op.compose(op.Blur(shape, 2.0), op.Downsampling(shape)),
        "`stacked`": lambda: op.stack(op.MRI(shape), op.Downsampling(shape)),
    }

    @torch.enable_grad()
    def use(make):
        y = make()(x.requires_grad_())
        y.backward(y.detach())

    for name, make in makers.items():
        yield name, seconds(lambda: use(make))  # noqa: B023


def table(titles, small, large):
    header(*titles, "Ratio")
    for (name, one), (_, ten) in zip(list(small), list(large), strict=True):
        row(name, f"{1000 * one:.1f}", f"{1000 * ten:.0f}", f"{ten / one:.0f}")


def main():
    table(["Reading (ms)", "1,000 images", "10,000"], readers(1000), readers(10_000))
    print()
    table(["Set-up, forward and gradient (ms)", "28 × 28", "89 × 89"], operators(28), operators(89))
