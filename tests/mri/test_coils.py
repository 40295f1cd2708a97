"""MRI with coils: the operator, its exact spectrum, and what is estimated from k-space."""

from functools import cache

import numpy as np
import pytest
import torch

import latentinv as li
from latentinv.data.examples import source
from latentinv.linalg.lines import by_lines
from latentinv.mri import layout, sensitivities
from latentinv.operators import CoilMRI, dot_test
from latentinv.operators.base import verify
from latentinv.priors.brightness import in_unit_of

HEIGHT, WIDTH, COILS, STD = 36, 31, 4, 0.01
AXES = (-2, -1)


def transform(images):
    return np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(images, AXES), norm="ortho"), AXES)


def complex_noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=(*shape, 2)) @ [1, 1j]


_down, _across = np.mgrid[-1 : 1 : HEIGHT * 1j, -1 : 1 : WIDTH * 1j]
IMAGE = 0.6 * (np.hypot(_down, _across) < 0.8) + 0.4 * (np.hypot(_down - 0.2, _across) < 0.3)
MAPS = li.mri.ring_of_coils(COILS, HEIGHT, WIDTH).numpy()
TURNED = MAPS * np.exp(1j * (1 + 1.5 * _down - _across**2))
MASK = (np.arange(WIDTH) % 2 == 0) | (abs(np.arange(WIDTH) - WIDTH // 2) <= 7)
KSPACE = (transform(TURNED * IMAGE) + STD * complex_noise(COILS, HEIGHT, WIDTH)) * MASK


@cache
def reference():
    return li.mri.prepare(KSPACE, MAPS)


def error_of_maps(scan, unit=1.0):
    """The RMS error of the coils' images that the maps make of the true magnitude."""
    error = (scan.operator.maps[0].numpy() - unit * TURNED) * IMAGE
    return np.sqrt(np.square(np.abs(error)).sum(0).mean())


@pytest.mark.parametrize("sides", [(6, 7), (7, 8)])
@pytest.mark.parametrize("channels", [1, 2])
def test_the_operator_follows_its_formula_for_each_observation(sides, channels):
    maps, mixing = complex_noise(2, 3, *sides), complex_noise(3, 3, seed=1)
    masks = np.random.default_rng(2).random((2, *sides)) < 0.5
    operator, x = CoilMRI(maps, masks, channels, mixing), torch.rand(2, channels, *sides)
    whole = transform(maps * (x[:, :1] + 1j * x[:, 1:].sum(1, keepdim=True)).numpy())
    wanted = np.einsum("dc,nchw->ndhw", mixing, whole) * masks[:, None]
    np.testing.assert_allclose(operator.zero_filled(operator(x)), wanted, atol=1e-4)
    np.testing.assert_allclose(operator.restrict(whole), operator(x), atol=1e-4)
    np.testing.assert_allclose(operator.kspace(x), whole, atol=1e-4)
    second = operator.of(torch.tensor([1]))
    torch.testing.assert_close(second(x[1]), operator(x)[1])
    assert dot_test(second) < 1e-10
    verify(operator)


@pytest.mark.parametrize(("channels", "turned"), [(1, False), (2, False), (1, True)])
def test_whole_lines_give_exact_functions_of_the_normal_matrix(channels, turned):
    mask = torch.rand(5, 1).expand(5, 6) if turned else torch.tensor([1, 0, 0, 1, 1, 0])
    operator = CoilMRI(complex_noise(2, 5, 6), mask, channels)
    x, other = torch.randn(2, 3, *operator.shape).double()
    spectrum = by_lines(lambda own: operator.adjoint(operator(own)), x[:1])
    found = spectrum.apply([(1 / (1 + spectrum.nodes), x), (spectrum.nodes, other)])
    normal = operator.dense().T @ operator.dense()
    wanted = x.flatten(1) @ (normal + torch.eye(len(normal))).inverse() + other.flatten(1) @ normal
    torch.testing.assert_close(found.flatten(1), wanted)


def test_scattered_samples_do_not_pass_for_lines():
    operator = CoilMRI(complex_noise(2, 5, 6), torch.rand(5, 6) < 0.5)
    assert by_lines(lambda x: operator.adjoint(operator(x)), torch.randn(1, 1, 5, 6)) is None


def test_phase_noise_and_brightness_are_found():
    scan = reference()
    assert error_of_maps(scan) < STD
    assert scan.operator.noise_level == pytest.approx(STD, rel=0.1)
    assert scan.operator.brightness == pytest.approx(1, rel=0.1)
    assert scan.y.shape == (1, COILS, HEIGHT * MASK.sum(), 2)


@pytest.mark.slow
def test_maps_are_estimated_in_any_unit_and_despite_holes():
    holes = np.random.default_rng(0).random((HEIGHT, WIDTH)) < 0.1
    holes[HEIGHT // 2, WIDTH // 2] = False
    scan = li.mri.prepare(1e-12 * np.where(holes, np.nan, KSPACE))
    assert error_of_maps(scan) < 3 * STD
    assert scan.operator.noise_level == pytest.approx(1e-12 * STD, rel=0.15)
    assert "ESPIRiT" in scan.notes[1]


def test_holes_in_the_centre_are_filled_in():
    mask = torch.rand(HEIGHT, WIDTH) > 0.1
    kspace = torch.tensor(KSPACE)
    filled = sensitivities.with_full_centre(kspace * mask, mask, 14)
    holes = ~sensitivities.centre(mask, 14)
    error, missing = (sensitivities.centre(own, 14)[:, holes] for own in (filled - kspace, kspace))
    # A hole's own noise cannot be found, and that of its neighbours enters the guess.
    assert error.abs().square().mean().sqrt() < 3 * 2**0.5 * STD
    assert missing.abs().square().mean().sqrt() > 8 * 2**0.5 * STD


def test_a_phase_with_edges_is_followed_and_doubted():
    fat = TURNED * np.exp(0.6j * (np.hypot(_down, _across) > 0.65))
    scan = li.mri.prepare((transform(fat * IMAGE) + STD * complex_noise(*fat.shape)) * MASK, MAPS)
    error = (scan.operator.maps[0].numpy() - fat) * IMAGE
    assert np.linalg.norm(error) < 0.2 * np.linalg.norm((TURNED - fat) * IMAGE)
    assert scan.operator.spread.mean() > 5 * reference().operator.spread.mean()


def test_correlated_noise_is_whitened():
    mixing = STD * (np.diag([0.5, 1, 1.5, 2]) + 0.4j * np.tri(COILS, k=-1))
    noise = np.einsum("dc,chw->dhw", mixing, complex_noise(COILS, HEIGHT, WIDTH))
    samples = (mixing @ complex_noise(COILS, 5000, seed=1)).T
    scan = li.mri.prepare((transform(TURNED * IMAGE) + noise) * MASK, MAPS, noise_samples=samples)
    white = torch.view_as_complex(scan.operator.restrict(noise[None]))[0]
    covariance = white @ white.mH / (2 * white.shape[1] * scan.operator.noise_level**2)
    # Each entry has a standard error of 0.035, and the level one of 5% in variance.
    np.testing.assert_allclose(covariance, np.eye(COILS), atol=0.2)
    assert error_of_maps(scan) < 2 * STD


SAVED = {
    "coils last": (np.moveaxis(KSPACE, 0, -1), np.moveaxis(MAPS, 0, -1), {}),
    "parts on an axis": (np.stack([KSPACE.real, KSPACE.imag], -1), MAPS, {}),
    "origins at zero": (
        np.fft.fft2(np.fft.fftshift(np.fft.ifft2(np.fft.ifftshift(KSPACE, AXES)), AXES)).round(12),
        MAPS,
        {"centred": False},
    ),
    "only k-space shifted": (
        layout.moved(torch.tensor(KSPACE).conj(), AXES).conj().resolve_conj(),
        MAPS,
        {},
    ),
    "anything outside a mask": (np.where(MASK, KSPACE, 7), MAPS, {"mask": MASK}),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_to_save_a_scan_gives_the_same_problem(name):
    kspace, maps, options = SAVED[name]
    scan = li.mri.prepare(kspace, maps, **options)
    torch.testing.assert_close(scan.y, reference().y, atol=1e-4, rtol=1e-2)
    assert error_of_maps(scan) < STD


def test_maps_that_are_cropped_leave_no_pixel_unmeasured():
    scan = li.mri.prepare(KSPACE, 50 * MAPS * (np.hypot(_down, _across) < 0.9))
    np.testing.assert_allclose(scan.operator.maps.norm(dim=1), 50, rtol=1e-4)
    assert scan.operator.brightness == pytest.approx(1 / 50, rel=0.1)


@pytest.mark.parametrize(
    ("axes", "batch_axis"),
    [((0, 1, 2, 3), None), ((2, 3, 1, 0), "last"), ((2, 3, 0, 1), "first"), ((1, 0, 2, 3), "last")],
)
def test_slices_and_coils_are_told_apart(axes, batch_axis):
    grids = torch.rand(2, 3, 8, 9)
    assert torch.equal(layout.arranged(grids.permute(axes), "k", batch_axis), grids)


def test_an_object_across_the_edges_is_noticed():
    image = torch.tensor(IMAGE**4)[None]
    assert layout.straddled_axes(image) == ()
    assert layout.straddled_axes(image.roll(WIDTH // 2, -1)) == (-1,)


@pytest.mark.parametrize(
    ("kspace", "coils", "options", "message"),
    [
        (KSPACE * (np.arange(WIDTH) % 2), "auto", {}, "fully sampled centre of 8 × 8"),
        (KSPACE * (np.arange(WIDTH) % 2), MAPS, {}, "estimating the phase"),
        (KSPACE, MAPS[:, 2:], {}, "maps of the same size"),
        (KSPACE, MAPS[1:], {}, "maps of the same size"),
        (KSPACE, MAPS.transpose(0, 2, 1), {}, "look transposed"),
        (KSPACE, MAPS.conj(), {}, "explain only"),
        (KSPACE, MAPS[::-1], {}, "explain only"),
        (np.fft.ifftshift(KSPACE, AXES), "auto", {}, "give centred=false"),
        (KSPACE, "auto", {"centred": False}, "give centred=true"),
        (np.fft.ifftshift(KSPACE, -1), "auto", {}, r"peak at \(\d+, \d+\)"),
        (np.abs(KSPACE), "auto", {}, "no imaginary parts"),
        (0 * KSPACE + np.inf, "auto", {}, "infinite"),
        (KSPACE[0] * np.ones((3, 1, 1)), "auto", {}, "may be slices"),
        (np.ones((9, 8, 3, 2)) * 1j, "auto", {}, "give batch_axis"),
        (KSPACE, MAPS, {"mask": MASK[1:]}, "mask must have shape"),
        (KSPACE, MAPS, {"mask": 0 * MASK}, "no measured sample"),
        (KSPACE, MAPS, {"noise_samples": complex_noise(COILS, 9)}, "at least 40"),
        (KSPACE, MAPS, {"noise_samples": complex_noise(3, 99)}, "an axis of 4 coils"),
    ],
)
def test_a_wrong_or_missing_piece_is_named(kspace, coils, options, message):
    with pytest.raises(li.InputError, match=message), np.errstate(invalid="ignore"):
        li.mri.prepare(kspace, coils, **options)


def test_a_real_image_is_told_from_one_with_a_phase():
    noise = 30 * STD * complex_noise(1, HEIGHT, WIDTH)
    layout.require_real_image(torch.tensor((transform(IMAGE) + noise) * MASK), "k", True)
    with pytest.raises(li.InputError, match=r"operator\.coils=auto"):
        layout.require_real_image(torch.tensor(KSPACE), "k", True)


def test_complex_examples_have_two_channels(tmp_path):
    images = complex_noise(3, 6, 7)
    np.save(tmp_path / "all.npy", images)
    (tmp_path / "each").mkdir()
    for number, image in enumerate(images):
        np.save(tmp_path / f"each/{number}.npy", image)
    for name in "all.npy", "each":
        found = source(tmp_path / name, None, None)(torch.arange(3))
        np.testing.assert_allclose(found, np.stack([images.real, images.imag], 1))


def test_a_prior_for_one_size_takes_the_unit_of_the_scan(trained):
    assert in_unit_of(trained, 1.0).value_range == trained.value_range
    scaled = in_unit_of(trained, 900.0)
    torch.testing.assert_close(scaled.sample(2), 1000 * trained.sample(2), atol=0.01, rtol=1e-4)
    assert scaled.units.scale == in_unit_of(scaled, 900.0).units.scale
