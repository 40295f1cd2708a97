"""Blurs of volumes, and what is done to a measured PSF."""

import numpy as np
import pytest
import tifffile
import torch
from scipy import ndimage

import latentinv as li
from latentinv.app.factories import blur
from latentinv.app.schema import Measured
from latentinv.operators import Blur, Downsampling, MeasuredBlur, Subsampling, compose, dot_test

VOLUME, IMAGE = (2, 5, 7, 10), (1, 24, 24)
RANDOM = np.random.default_rng(0)


def spot(sides, widths, offset=0):
    places = np.moveaxis(np.indices(sides), 0, -1) - np.array(sides) // 2 - offset
    values = np.exp(-0.5 * ((places / widths) ** 2).sum(-1))
    return values / values.sum()


def difference(operator, kernel):
    """Between its response to a point and that of `kernel`, as a share of the latter."""
    point = torch.zeros(operator.shape, dtype=torch.float64)
    point[tuple(side // 2 for side in operator.shape)] = 1
    wanted = Blur(operator.shape, kernel=kernel)(point)
    return float((operator(point) - wanted).norm() / wanted.norm())


def measured(path):
    unset = dict.fromkeys(["key", "truth_path", "truth_key", "batch_axis", "count"])
    return Measured(path=str(path), default_level=None, **unset)


@pytest.mark.parametrize("taps", [(3, 4, 5), (2, 1, 6), (9, 14, 3)])
@pytest.mark.parametrize(
    ("boundary", "mode"), [("zero", "constant"), ("periodic", "wrap"), ("reflect", "reflect")]
)
def test_a_volume_is_blurred_as_scipy_does(taps, boundary, mode):
    kernel, x = RANDOM.random(taps), RANDOM.random(VOLUME)
    operator = Blur(VOLUME, kernel=kernel, boundary=boundary, stride=2)
    wanted = ndimage.convolve(x, kernel[None], mode=mode)[:, ::2, ::2, ::2]
    np.testing.assert_allclose(operator(x), wanted, atol=1e-10)
    assert dot_test(operator) < 1e-12


def test_each_axis_has_its_own_width_and_factor():
    x, widths = RANDOM.random((1, 6, 8, 12)), [1.5, 0.5, 1.0]
    operator = compose(Blur(x.shape, widths), Downsampling(x.shape, [2, 1, 3]))
    blurred = ndimage.gaussian_filter(x[0], widths, mode="constant")
    np.testing.assert_allclose(operator(x)[0], blurred.reshape(3, 2, 8, 4, 3).mean((1, 4)))
    assert dot_test(operator) < 1e-12


def test_a_mask_picks_voxels():
    x, mask = RANDOM.random(VOLUME), RANDOM.random(VOLUME[1:]) < 0.3
    np.testing.assert_array_equal(Subsampling(VOLUME, mask=mask)(x), x[:, mask])
    assert dot_test(Subsampling(VOLUME, mask=mask)) < 1e-12


@pytest.mark.parametrize("name", ["Tomography", "MRI", "FourierMagnitude"])
def test_operators_for_images_refuse_volumes(name):
    with pytest.raises(li.InputError, match="volume"):
        getattr(li.operators, name)(VOLUME)


@pytest.mark.parametrize(
    ("sides", "widths", "offset"),
    [((31, 32), 1.5, (1, 2)), ((21, 40, 40), (2.5, 1.2, 1.2), (-2, 7, 0))],
)
def test_the_picture_of_a_bead_gives_the_clean_kernel(sides, widths, offset):
    bead = spot(sides, widths, offset)
    counts = RANDOM.normal(8000 * bead / bead.max() + 140, 10).round()
    # A camera's outermost columns are often brighter.
    counts[..., [0, -1]] += 20
    operator = MeasuredBlur((1, *[24] * len(sides)), counts)
    assert difference(operator, spot(sides, widths)) < 0.02
    assert "background" in operator.notes[0]
    assert f"moved by {tuple(-own for own in offset)}" in operator.notes[1]


def test_noise_that_was_cut_off_at_zero_is_no_part_of_the_psf():
    bead = spot((64, 64), 1.5)
    counts = RANDOM.normal(2000 * bead / bead.max(), 10).clip(0)
    assert difference(MeasuredBlur(IMAGE, counts), bead) < 0.03


def kernels_as_meant():
    streak, shake, shift = np.zeros((3, 15, 15))
    streak[7, 7:14], shift[5, 9] = 1 / 7, 1
    shake[3, 3:11] = shake[3:11, 10] = 1 / 15
    smooth_streak = ndimage.gaussian_filter(streak, 0.5)
    cut_off = [spot((7, 7), 3.0), spot((9, 9), 2.0), spot((15, 15), 3.0), np.full((9, 9), 1 / 81)]
    even = spot((8, 8), 1.2, -0.5)
    derivative = np.gradient(spot((15, 15), 1.5), axis=0)
    return [streak, smooth_streak, shake, shift, even, derivative, *cut_off]


@pytest.mark.parametrize("kernel", kernels_as_meant())
def test_a_kernel_that_is_no_misplaced_spot_stays_as_it_is(kernel, tmp_path):
    np.save(path := tmp_path / "kernel.npy", kernel)
    operator = blur(IMAGE, None, str(path), "zero", measured=measured(path))
    np.testing.assert_array_equal(operator.kernel, kernel)


def test_only_measurements_move_a_kernel_unless_a_key_says_otherwise(tmp_path):
    kernel, centred = spot((15, 15), 1.2, (1, 2)), spot((15, 15), 1.2)
    np.save(path := tmp_path / "kernel.npy", kernel)
    for wanted, options in [
        (centred, {"measured": measured(path)}),
        (kernel, {"measured": measured(path), "recentre": False}),
        (kernel, {}),
        (centred, {"recentre": True}),
    ]:
        operator = blur(IMAGE, None, str(path), "zero", **options)
        assert difference(operator, wanted) < 1e-3
        assert bool(operator.notes) == (wanted is centred)


def test_a_psf_is_resampled_to_the_voxels_of_the_stack(tmp_path):
    def save(name, values, depth, width):
        details = {"axes": "ZYX", "spacing": depth, "unit": "um"}
        options = {"imagej": True, "resolution": (1 / width,) * 2, "metadata": details}
        tifffile.imwrite(tmp_path / name, values.astype("f4"), **options)

    save("psf.tif", spot((41, 21, 21), (5.0, 1.5, 1.5)), 0.1, 0.2)
    save("stack.tif", np.ones((20, 24, 24)), 0.2, 0.1)
    given, stack = (
        ((1, 20, 24, 24), None, str(tmp_path / "psf.tif"), "zero"),
        tmp_path / "stack.tif",
    )
    wanted = spot((21, 41, 41), (2.5, 3.0, 3.0))
    assert difference(blur(*given, measured=measured(stack)), wanted) < 0.04
    assert difference(blur(*given, voxel_size=[0.2, 0.1, 0.1]), wanted) < 0.04
    with pytest.raises(li.InputError, match=r"operator\.voxel_size"):
        blur(*given, kernel_voxel_size=0.1)
