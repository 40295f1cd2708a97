"""Operators that users bring, and combinations of operators."""

import numpy as np
import pylops
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import latentinv as li
from latentinv import operators as op
from latentinv.operators.base import verify

IMAGE_MAPS = [
    op.Identity,
    lambda shape: op.Downsampling(shape, 2),
    lambda shape: op.Blur(
        shape, kernel=np.arange(6.0 * shape[0]).reshape(-1, 2, 3), boundary="reflect"
    ),
    lambda shape: op.Tomography(shape, 3),
]
LAST_MAPS = [
    *IMAGE_MAPS,
    lambda shape: op.Subsampling(shape, 1.0),
    op.MRI,
    lambda shape: op.Sensing(shape, 4),
]


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 7), st.integers(2, 8)),
    inner=st.lists(st.sampled_from(IMAGE_MAPS), max_size=2),
    last=st.sampled_from(LAST_MAPS),
    beside=st.sampled_from(LAST_MAPS),
)
def test_combinations_multiply_and_stack_their_matrices(shape, inner, last, beside):
    parts, matrix = [], torch.eye(np.prod(shape), dtype=torch.float64)
    for make in *inner, last:
        parts.append(make(parts[-1].output_shape if parts else shape))
        matrix = parts[-1].dense() @ matrix
    both = op.stack(op.compose(*parts), beside(shape))
    torch.testing.assert_close(both.dense(), torch.cat([matrix, beside(shape).dense()]))
    assert op.dot_test(both) < 1e-10


def test_downsampling_and_mri_follow_their_formulas():
    x = torch.rand(2, 1, 5, 7).double()
    small = op.Downsampling((1, 5, 7), 3)(x)
    assert small.shape == (2, 1, 2, 3)
    torch.testing.assert_close(small[:, 0, 1, 1], x[:, 0, 3:, 3:6].mean((1, 2)))
    mask = np.random.default_rng(0).uniform(size=(5, 7)) < 0.5
    spectrum = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(x, (2, 3)), norm="ortho"), (2, 3))
    np.testing.assert_allclose(
        torch.view_as_complex(op.MRI((1, 5, 7), mask=mask)(x)), spectrum[..., mask]
    )


@pytest.mark.parametrize(
    "form", [np.asarray, sparse.csc_matrix, aslinearoperator, pylops.MatrixMult]
)
@pytest.mark.parametrize("order", ["C", "F"])
def test_matrices_of_any_library_in_either_order(form, order):
    matrix, x = np.random.default_rng(0).normal(size=(5, 24)), torch.rand(3, 2, 3, 4).double()
    given = form(matrix)
    operator = (op.adapt if hasattr(given, "matvec") else op.Matrix)(given, (2, 3, 4), order)
    # MATLAB holds a colour image as (height, width, channel).
    flat = [
        image.ravel() if order == "C" else image.transpose(1, 2, 0).ravel("F")
        for image in x.numpy()
    ]
    np.testing.assert_allclose(operator(x), np.stack(flat) @ matrix.T)
    assert op.dot_test(operator) < 1e-10
    assert torch.autograd.gradcheck(operator, x.requires_grad_())


def test_pylops_convolution_and_fourier_transform():
    x, kernel = torch.rand(1, 6, 8).double(), np.arange(9.0).reshape(3, 3)
    blur = op.adapt(pylops.signalprocessing.Convolve2D((6, 8), kernel, (1, 1)), (1, 6, 8))
    np.testing.assert_allclose(blur(x), ndimage.convolve(x[0], kernel, mode="constant").ravel())
    fourier = op.adapt(pylops.signalprocessing.FFT2D((6, 8)), (1, 6, 8))
    np.testing.assert_allclose(
        torch.view_as_complex(fourier(x)), np.fft.fft2(x[0], norm="ortho").ravel()
    )
    verify(fourier)


def test_deepinv_physics():
    physics = pytest.importorskip("deepinv.physics")
    x, noise = torch.rand(2, 1, 16, 16), physics.GaussianNoise(1.0)
    for own in (
        physics.Tomography(angles=5, img_width=16, normalize=False, noise_model=noise),
        physics.Inpainting((1, 16, 16), mask=0.5, noise_model=noise),
        physics.BlurFFT((1, 16, 16), filter=torch.rand(1, 1, 3, 3)),
        physics.Downsampling((1, 16, 16), filter="bicubic", factor=2),
    ):
        operator = op.adapt(own, (1, 16, 16))
        verify(operator)
        expected = own.A(x).flatten(1).double()
        torch.testing.assert_close(
            x.flatten(1).double() @ operator.dense().T, expected, atol=1e-4, rtol=1e-4
        )


class Running(op.LinearOperator):
    def __init__(self):
        super().__init__((1, 3, 4), (1, 3, 4))

    def measure(self, x):
        return x.cumsum(-1)


class Stubbed(Running):
    def back_project(self, y):
        raise NotImplementedError


class InNumPy(Running):
    def measure(self, x):
        return torch.from_numpy(x.numpy().cumsum(-1))


@pytest.mark.parametrize(
    "operator",
    [
        Running(),
        InNumPy(),
        Stubbed(),
        op.adapt(lambda x: x.cumsum(-1), (1, 3, 4)),
        op.adapt(LinearOperator((12, 12), lambda x: x.reshape(3, 4).cumsum(1)), (1, 3, 4)),
    ],
)
def test_a_missing_adjoint_is_supplied(operator):
    y = torch.rand(2, 1, 3, 4)
    found = operator.adjoint(y.view(2, *operator.output_shape))
    torch.testing.assert_close(found, y.flip(-1).cumsum(-1).flip(-1))


@pytest.mark.parametrize(
    "adjoint", [lambda y: y.cumsum(-1), lambda y: 1.001 * y.flip(-1).cumsum(-1).flip(-1)]
)
def test_a_wrong_adjoint_is_refused_before_use(adjoint, monkeypatch):
    monkeypatch.setattr(Running, "back_project", staticmethod(adjoint), raising=False)
    prior = li.Prior(torch.nn.Linear(1, 12), 1, (1, 3, 4), None)
    with pytest.raises(li.InputError, match="dot test"):
        li.invert(torch.zeros(1, 3, 4), Running(), li.GaussianNoise(1), prior)


@pytest.mark.parametrize(
    "function", [torch.relu, lambda x: 2000 * (x / 2000).tanh(), lambda x: x + 1e-3]
)
def test_a_function_that_is_not_linear_is_not_taken_for_one(function):
    assert not isinstance(op.adapt(function, (1, 3, 4)), op.LinearOperator)


def test_a_complex_function_keeps_both_parts():
    x = torch.rand(1, 3, 4)
    torch.testing.assert_close(
        torch.view_as_complex(op.adapt(torch.fft.fft2, x.shape)(x)), torch.fft.fft2(x)
    )
