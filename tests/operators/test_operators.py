import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage.transform import radon

import latentinv as li
from latentinv.operators import Blur, Identity, Matrix, Sensing, Subsampling, Tomography, dot_test

MODES = {"zero": "constant", "periodic": "wrap", "reflect": "reflect"}
MAKERS = {
    "identity": Identity,
    **{name: lambda shape, name=name: Blur(shape, sigma=1.5, boundary=name) for name in MODES},
    "kernel": lambda shape: Blur(shape, kernel=torch.randn(4, 5), stride=2),
    "tomography": lambda shape: Tomography(shape, angles=5),
    "angles": lambda shape: Tomography(shape, angles=[0, 33.3, 90, 271], detectors=9),
    "subsampling": lambda shape: Subsampling(shape, keep=0.3),
    "fan_beam": lambda shape: li.operators.FanBeam(shape, angles=5),
    "mri": lambda shape: li.operators.MRI(shape, keep=0.5),
    "downsampling": li.operators.Downsampling,
    "sensing": lambda shape: Sensing(shape, measurements=11),
    "matrix": lambda shape: Matrix(np.random.default_rng(0).random((7, np.prod(shape))), shape),
}
every_operator = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


@every_operator
@pytest.mark.parametrize("shape", [(1, 17, 19), (2, 16, 19), (3, 17, 20), (1, 1, 23)])
def test_adjoint_is_exact(make, shape):
    assert dot_test(make(shape)) < 1e-10


@every_operator
def test_batch_equals_loop_and_dense_matrix(make):
    operator, x = make((3, 5, 7)), torch.randn(2, 3, 5, 7, dtype=torch.float64)
    y = operator(x)
    assert y.shape == (2, *operator.output_shape)
    torch.testing.assert_close(y, torch.stack([operator(one) for one in x]))
    torch.testing.assert_close(
        operator.adjoint(y), torch.stack([operator.adjoint(one) for one in y])
    )
    torch.testing.assert_close(y.flatten(1), x.flatten(1) @ operator.dense().T)


@every_operator
def test_takes_numpy_and_refuses_other_shapes(make):
    operator = make((1, 5, 7))
    assert operator(np.ones((1, 1, 5, 7), ">f4")).dtype == torch.float32
    with pytest.raises(li.InputError, match=r"\(1, 5, 7\), got \(1, 1, 7, 5\)"):
        operator(np.ones((1, 1, 7, 5)))


@pytest.mark.parametrize("boundary", MODES)
@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize("size", [(3, 3), (4, 4), (2, 5), (9, 12)])
def test_blur_is_scipys_convolution_and_its_transpose(boundary, stride, size):
    kernel = np.random.default_rng(0).normal(size=size)
    operator = Blur((1, 7, 10), kernel=kernel, boundary=boundary, stride=stride)
    impulses = np.eye(70).reshape(70, 7, 10)
    blurred = [ndimage.convolve(one, kernel, mode=MODES[boundary]) for one in impulses]
    expected = np.array(blurred)[:, ::stride, ::stride].reshape(70, -1).T
    np.testing.assert_allclose(operator.dense(), expected, atol=1e-12)
    basis = np.eye(len(expected)).reshape(-1, *operator.output_shape)
    np.testing.assert_allclose(operator.adjoint(basis).flatten(1), expected, atol=1e-12)


def test_gaussian_blur_is_scipys():
    x = np.random.default_rng(0).random((20, 24))
    blurred = Blur((1, 20, 24), sigma=2.0)(x[None])[0]
    np.testing.assert_allclose(blurred, ndimage.gaussian_filter(x, 2, mode="constant"), atol=1e-12)


def test_likelihood_gradient_through_tomography():
    operator, noise = Tomography((1, 5, 6), angles=3), li.GaussianNoise(0.5)
    x = torch.randn(1, 1, 5, 6, dtype=torch.float64, requires_grad=True)
    y = torch.randn(1, *operator.output_shape, dtype=torch.float64)
    assert torch.autograd.gradcheck(lambda x: noise.log_likelihood(y, operator(x)), x)


@pytest.mark.parametrize("side", [32, 33])
def test_disc_projects_to_the_detectors_midpoint(side):
    grid = torch.arange(side).double() - (side - 1) / 2
    disc = (grid.hypot(grid[:, None]) < 10).double()
    sinogram = Tomography((1, side, side), angles=12)(disc[None])[0]
    detectors = sinogram.shape[1]
    assert detectors == np.ceil(np.sqrt(2) * side)
    centroid = sinogram @ torch.arange(detectors).double() / sinogram.sum(1)
    np.testing.assert_allclose(centroid, (detectors - 1) / 2, atol=1e-9)
    np.testing.assert_allclose(sinogram.sum(1), disc.sum())


def test_tomography_turns_as_scikit_image_does():
    image = np.zeros((33, 33))
    image[6:12, 18:27], image[20:24, 8:12] = 1, 2
    image = ndimage.gaussian_filter(image, 1)
    ours = Tomography((1, 33, 33), angles=[0, 30, 90])(image[None])[0].numpy()
    theirs = radon(image, [0, 30, 90], circle=False).T
    assert np.linalg.norm(ours - theirs) < 0.02 * np.linalg.norm(theirs)


def test_random_operators_follow_their_seed_and_scale():
    first, again, other = (Sensing((1, 20, 20), 50, seed).matrix for seed in (0, 0, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert first.var() == pytest.approx(1 / 50, rel=4 * np.sqrt(2 / first.numel()))
    assert Subsampling((3, 10, 10), keep=0.2).output_shape == (3, 20)


@pytest.mark.parametrize("make", [li.operators.Transmission, li.operators.FourierMagnitude])
def test_a_non_linear_batch_equals_a_loop(make):
    operator, x = make((3, 5, 7)), torch.rand(2, 3, 5, 7, dtype=torch.float64)
    torch.testing.assert_close(operator(x), torch.stack([operator(one) for one in x]))


def test_complex_buffers_keep_their_imaginary_part():
    class Shifted(li.operators.LinearOperator):
        def __init__(self):
            super().__init__((1, 1, 8), (1, 1, 8))
            self.response = torch.nn.Buffer(torch.fft.fft(torch.eye(8)[1]))

        def measure(self, x):
            return torch.fft.ifft(torch.fft.fft(x) * self.response).real

    torch.testing.assert_close(Shifted().dense().float(), torch.eye(8).roll(1, 0))
    x, noise = torch.randn(1, 1, 1, 8), li.GaussianNoise(1e-3)
    prior = li.Prior(torch.nn.Linear(2, 8), 2, (1, 1, 8), torch.eye(8))
    for algebra in "dense", "factored":
        post = li.invert(x.roll(1, -1), Shifted(), noise, prior, algebra=algebra)
        torch.testing.assert_close(post.mean, x, atol=1e-2, rtol=0)
