"""The rotation axis from a sinogram alone."""

import numpy as np
import pytest
import torch

import latentinv as li
from latentinv.operators import FanBeam, Tomography, Transmission
from latentinv.operators.rotation_axis import centre_with_error, find_centre

SHAPE = (1, 64, 64)


def discs():
    rows, columns = np.mgrid[:64, :64] - 31.5
    parts = (3, -2, 26, 0.5), (-10, 8, 7, 1.0), (12, -5, 4, 1.5), (0, -12, 5, -0.4), (2, 3, 2, 1)
    return sum(value * (np.hypot(rows - a, columns - b) < size) for a, b, size, value in parts)[
        None
    ]


@pytest.mark.parametrize("centre", [-6.3, 2.6])
@pytest.mark.parametrize(
    ("geometry", "angles", "detectors"),
    [
        (Tomography, 60, 91),
        (Tomography, 6, 91),
        (Tomography, list(range(0, 120, 4)), 91),
        (FanBeam, 8, 100),
        (FanBeam, list(range(0, 220, 5)), 100),
        # The object is wider than these detectors.
        (Tomography, 90, 44),
        (Tomography, list(range(0, 360, 7)), 44),
        (FanBeam, 45, 44),
    ],
)
def test_the_axis_is_found_despite_noise_and_dead_columns(geometry, angles, detectors, centre):
    y = geometry(SHAPE, angles, detectors=detectors, centre=centre)(discs())
    y = y + 0.2 * torch.randn(y.shape, generator=torch.Generator().manual_seed(0))
    y[..., [0, 17, 18, 30]] = y[:, 3] = torch.nan
    found = find_centre(geometry(SHAPE, angles, detectors=detectors), y)
    assert found == pytest.approx(centre, abs=0.5)


def test_counts_give_the_axis_too():
    operator = Transmission(SHAPE, 20, pixel_size=0.05, centre=3.4)
    counts = np.random.default_rng(0).poisson(1e4 * operator(discs()).numpy())
    assert find_centre(operator, counts) == pytest.approx(3.4, abs=0.2)


def test_a_narrow_arc_of_a_cut_off_object_is_refused():
    operator = Tomography(SHAPE, list(range(0, 90, 3)), 40)
    with pytest.raises(li.InputError, match="give centre"):
        find_centre(operator, operator(discs()))


def test_the_stated_error_follows_the_noise():
    operator = li.operators.Tomography((1, 32, 32), 48, centre=2.3)
    x = torch.zeros(1, 1, 32, 32)
    x[..., 8:20, 12:25] = 1
    (quiet, small), (loud, large) = (
        centre_with_error(operator, li.simulate(x, operator, li.GaussianNoise(std)))
        for std in (0.01, 1.0)
    )
    assert abs(quiet - 2.3) < 0.02
    assert small == pytest.approx(0.2, abs=0.005)
    assert abs(loud - 2.3) < 2 * large
    assert large > small
