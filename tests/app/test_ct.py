"""Raw CT scans through the command."""

from pathlib import Path

import numpy as np
import pytest
import torch
from exact_denoisers import Mixture
from hydra import compose, initialize_config_dir

import latentinv as li
from latentinv.app import sizing
from latentinv.app.factories import operator_of
from latentinv.app.instruments.ct import scan_batch
from latentinv.app.shapes import Kind
from latentinv.app.validation import validate

FAN = {"source_origin": 40.0, "source_detector": 60.0, "pitch": 0.3, "pixel_size": 0.2}


def disc(side=40):
    rows, columns = np.mgrid[:side, :side] - (side - 1) / 2
    return torch.tensor(np.hypot(rows - 2, columns + 1) < 10).float()[None]


def configured(*overrides):
    sizing.register()
    with initialize_config_dir(str(Path(__file__).parents[2] / "conf"), version_base=None):
        given = ["dataset=leaves", "observations=file", *overrides]
        return validate(sizing.resolved(compose("config", given)))


def batch(*overrides):
    config = configured(*overrides)
    return scan_batch(config, config.observations, Kind(1, False))


@pytest.fixture
def files(tmp_path):
    """A fan-beam scan of a disc that attenuates by 0.3 for each unit of length."""
    lines = li.operators.FanBeam((1, 40, 40), 12, detectors=40, centre=-2.5, **FAN)(0.3 * disc())
    counts = np.random.default_rng(0).poisson(1e4 * (-lines[0]).exp())
    np.savez(tmp_path / "scan.npz", counts=counts, turn=np.arange(12) * np.pi / 6)
    return [f"observations.path={tmp_path}/scan.npz", "observations.key=counts"]


RAW = ["observations.flat=10000", "operator.angles=turn", "observations.radians=true"]
FAN_BEAM = ["operator=fan_beam", *(f"operator.{name}={own}" for name, own in FAN.items())]


def test_a_fan_beam_scan_fits_its_object(files):
    found = batch(*files, *FAN_BEAM, *RAW, "observations.angle_step=2")
    assert found.operator.centre == pytest.approx(-2.5, abs=0.1)
    assert found.operator.angles.tolist() == pytest.approx([0, 60, 120, 180, 240, 300])
    clean = found.operator(0.3 * disc())
    residual = (found.observations.y - clean) * (1e4 * (-clean).exp()).sqrt()
    assert residual.std() == pytest.approx(1, abs=0.3)


def test_transmission_gets_the_share_of_photons(files):
    shares, lines = (batch(*files, *RAW, *own) for own in (["operator=transmission"], []))
    torch.testing.assert_close(shares.observations.y, (-lines.observations.y).exp())


def test_angles_come_from_a_key_for_line_integrals_too(files):
    config = configured(*files, *RAW[1:], "noise.std=1")
    operator = operator_of(config.operator, "operator", (1, 8, 8), measured=config.observations)
    assert operator.angles.tolist() == pytest.approx(range(0, 360, 30))


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (RAW[:2], "looks like radians"),
        (RAW[:1], "12 views, and there are 6 angles; give operator.angles"),
        (["observations.dark=100"], "observations.flat"),
        ([*RAW, "noise=poisson"], "leave noise out"),
        ([*RAW, "operator=fan_beam"], "source_origin"),
        ([*RAW, "observations.shape=[10,10]"], "shadow is wider"),
        ([*RAW, "operator.centre=25"], "subtract 19.5"),
        (["observations.flat=100", "operator=blur"], "is for raw CT scans"),
    ],
)
def test_a_wrong_or_missing_piece_is_named(files, overrides, words):
    with pytest.raises(li.InputError, match=words):
        batch(*files, *overrides)


def test_a_prior_is_rescaled_only_if_its_unit_is_another():
    operator, prior = li.operators.Tomography((1, 40, 40), 30), Mixture(3.0).prior()
    scaled = li.scaled_to_scan(prior, y := operator(0.004 * disc()), operator)
    assert scaled.units(torch.tensor([-0.5, 0.5])).tolist() == pytest.approx([0, 0.004], abs=3e-4)
    assert li.scaled_to_scan(scaled, y / 2, operator) is scaled
