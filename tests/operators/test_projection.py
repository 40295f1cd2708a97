"""Both X-ray geometries against the chords of an ellipse, and against ASTRA."""

import numpy as np
import pytest
import torch

import latentinv as li
from latentinv import baselines
from latentinv.operators import FanBeam, Tomography, dot_test, projection

DEGREES = [0, 10, 45, 80, 90, 100, 135, 170, 180, 190, 260, 280, 350, 360, -33.3, 400]
GEOMETRY = {
    "source_origin": 50,
    "source_detector": 80,
    "detectors": 91,
    "pitch": 0.7,
    "pixel_size": 0.3,
}
CENTRE, AXES = np.array([0.1, -0.15]), np.array([[0.5, 0.2], [-0.1, 0.3]])


def ellipse(height, width, fine=8):
    """The share of each pixel inside it. Its unit of length is half the image's height."""
    rows, columns = (
        np.arange(side * fine) / fine + (1 / fine - side) / 2 for side in (height, width)
    )
    places = np.stack(np.meshgrid(columns, -rows), -1) / (height / 2)
    inside = np.linalg.norm((places - CENTRE) @ np.linalg.inv(AXES), axis=-1) < 1
    return inside.reshape(height, fine, width, fine).mean((1, 3))


def chords(starts, ends, unit):
    origin, step = (
        (starts / unit - CENTRE) @ np.linalg.inv(AXES),
        (ends - starts) / unit @ np.linalg.inv(AXES),
    )
    a, b, c = (step**2).sum(-1), (origin * step).sum(-1), (origin**2).sum(-1) - 1
    return 2 * np.sqrt((b**2 - a * c).clip(0)) / a * np.linalg.norm(ends - starts, axis=-1)


@pytest.mark.parametrize("sides", [(96, 96), (95, 120)])
@pytest.mark.parametrize("fan", [False, True])
@pytest.mark.parametrize("centre", [0, -3.3])
def test_the_chords_of_an_ellipse(sides, fan, centre):
    operator = (
        FanBeam((1, *sides), DEGREES, **GEOMETRY, centre=centre)
        if fan
        else Tomography((1, *sides), DEGREES, 91, centre)
    )
    turn = np.deg2rad(DEGREES)[:, None, None]
    along, towards = (
        np.dstack([np.cos(turn), np.sin(turn)]),
        np.dstack([-np.sin(turn), np.cos(turn)]),
    )
    places = ((np.arange(91 * 8) + 0.5) / 8 - 45.5 - centre)[:, None]
    if fan:
        exact = chords(-50 * towards, 30 * towards + 0.7 * places * along, 0.3 * sides[0] / 2)
    else:
        exact = chords(places * along, places * along + towards, sides[0] / 2)
    exact = exact.reshape(len(DEGREES), 91, 8).mean(2)
    errors = np.linalg.norm(operator(ellipse(*sides)[None])[0].numpy() - exact, axis=1)
    # What remains is the ellipse's pixelation, which shows most where detectors straddle pixels.
    assert (errors < (0.015 if centre else 0.012) * np.linalg.norm(exact, axis=1)).all()
    assert dot_test(operator) < 1e-12


@pytest.mark.parametrize("fan", [False, True])
def test_an_axis_off_centre_is_a_wider_detector_cut_short(fan):
    x, geometry = torch.rand(1, 25, 25).double(), FanBeam if fan else Tomography
    torch.testing.assert_close(
        geometry(x.shape, DEGREES, detectors=31, centre=-3)(x),
        geometry(x.shape, DEGREES, detectors=37)(x)[..., 6:],
    )


@pytest.mark.parametrize("fan", [False, True])
def test_astra_agrees(fan):
    astra = pytest.importorskip("astra")
    image, radians = (
        ellipse(64, 64) + np.random.default_rng(0).uniform(size=(64, 64)),
        np.deg2rad(DEGREES),
    )
    if fan:
        operator = FanBeam((1, 64, 64), DEGREES, **GEOMETRY)
        rays, unit = (
            astra.create_proj_geom("fanflat", 0.7 / 0.3, 91, radians, 50 / 0.3, 30 / 0.3),
            0.3,
        )
    else:
        operator, rays, unit = (
            Tomography((1, 64, 64), DEGREES),
            astra.create_proj_geom("parallel", 1, 91, radians),
            1,
        )
    projector = astra.create_projector(
        "strip_fanflat" if fan else "strip", rays, astra.create_vol_geom(64, 64)
    )
    expected = unit * astra.create_sino(image, projector)[1]
    assert np.linalg.norm(operator(image[None])[0].numpy() - expected) < 1e-3 * np.linalg.norm(
        expected
    )


def test_blocks_that_memory_cannot_keep_give_the_same(monkeypatch):
    x = torch.rand(3, 2, 9, 9)
    expected = FanBeam((2, 9, 9), DEGREES)(x)
    monkeypatch.setattr(projection, "KEPT_BYTES", 0)
    monkeypatch.setattr(projection, "BLOCK_SHADOWS", 100)
    monkeypatch.setattr(projection, "TILE_PIXELS", 20)
    monkeypatch.setattr(projection, "PRECISE_SHADOWS", 0)
    assert dot_test(FanBeam((2, 9, 9), DEGREES)) < 1e-12
    torch.testing.assert_close(FanBeam((2, 9, 9), DEGREES)(x), expected)


@pytest.mark.parametrize("angles", [180, list(range(20, 250)), list(range(0, 361, 2))])
@pytest.mark.parametrize(("size", "centre"), [(48, 0), (65, 4.4)])
def test_fan_beam_fbp_of_a_unit_ellipse_is_one(angles, size, centre):
    operator = FanBeam(
        (1, size, size),
        angles,
        source_origin=30,
        source_detector=45,
        pixel_size=20 / size,
        centre=centre,
    )
    image = torch.tensor(ellipse(size, size))[None]
    found = baselines.fbp(
        baselines.Problem(operator(image), operator, li.GaussianNoise(1)), "hann"
    ).mean[0]
    inside = -torch.nn.functional.max_pool2d(-image, 7, 1, 3) == 1
    assert (found[inside] - 1).abs().max() < 0.03


def test_a_source_inside_the_image_is_refused():
    with pytest.raises(li.InputError, match="pixel_size"):
        FanBeam((1, 512, 512), source_origin=200)


@pytest.mark.parametrize("geometry", [Tomography, FanBeam])
def test_fbp_of_a_full_turn_that_sees_half_the_object_and_has_a_dead_detector(geometry):
    operator = geometry((1, 48, 48), list(range(0, 360, 3)), detectors=30, centre=-9.3)
    image = torch.tensor(ellipse(48, 48))[None]
    y = operator(image).index_fill(2, torch.tensor(9), torch.nan)
    found = baselines.fbp(baselines.Problem(y, operator, li.GaussianNoise(1)), "hann").mean[0]
    inside = -torch.nn.functional.max_pool2d(-image, 7, 1, 3) == 1
    assert (found[inside] - 1).abs().max() < 0.05


def test_radians_are_refused_and_a_narrow_arc_is_not():
    with pytest.raises(li.InputError, match="radians"):
        Tomography((1, 8, 8), np.linspace(0, np.pi, 30))
    assert len(Tomography((1, 8, 8), [0, 1.5, 3, 4.5]).angles) == 4
