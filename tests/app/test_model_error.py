"""The operator's own error, counted as noise."""

from types import SimpleNamespace

import pytest
import torch
from exact_denoisers import SHAPE, Mixture

import latentinv as li
from latentinv.app.batches import Batch
from latentinv.app.model_error import with_model_error
from latentinv.app.observations import Observations
from latentinv.results.joining import joined


def added(share, y, noise):
    batch = Batch(torch.arange(len(y)), li.operators.Identity(y.shape[1:]), noise, Observations(y))
    return with_model_error(SimpleNamespace(model_error=share), batch)


def test_it_adds_in_quadrature_and_a_bright_camera_becomes_even():
    y = torch.linspace(100, 1100, 256).view(1, *SHAPE)
    assert float(added(0.004, y, li.GaussianNoise(3.0)).noise.root) == pytest.approx(5)
    faint = added(0.004, y, li.CameraNoise(2, 100, 3))
    assert (faint.noise.gain, faint.noise.read_std) == pytest.approx((2, 5))
    bright = added(0.04, y, li.CameraNoise(0.891, 100, 3))
    assert float(bright.noise.root) == pytest.approx(50)
    assert torch.equal(bright.observations.y, y - 100)
    assert "further noise of 40" in bright.observations.notes[0]


def test_an_exact_operator_is_no_misfit_for_it_and_joins_a_camera():
    field, blur = Mixture(3.0), li.operators.Blur(SHAPE, 1.5, boundary="periodic")
    y, prior = li.simulate(field.draw(), blur, li.GaussianNoise(0.003)), field.prior()
    noise = added(0.1, y, li.GaussianNoise(0.003)).noise
    with pytest.warns(li.TrustWarning, match="less noise than stated"):
        li.invert(y, blur, li.GaussianNoise(noise.root), prior)
    even = li.invert(y, blur, noise, prior)
    camera = li.invert(y, blur, li.CameraNoise(1e-6, 0, float(noise.root)), prior)
    for own in even, camera:
        vars(own.prior)["digest"] = "exact"
    both = joined([even, camera])
    assert both.converged.all() and not both.misfit.any()
