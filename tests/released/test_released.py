"""What a released version stored opens whole.

`run-format-1` was written by 0.1.0 and `run-format-2` by 0.2.0. `run-format-3`, with convolutional
networks and no dense algebra, is by 0.3.0.
"""

from pathlib import Path

import numpy as np
import pytest
import torch

import latentinv as li

each_release = pytest.mark.parametrize(
    "folder", sorted(Path(__file__).parent.glob("run-format-*")), ids=lambda path: path.name
)


@each_release
def test_a_run_folder(folder):
    post = li.load_posterior(folder)
    with np.load(folder / "estimates.npz") as file:
        for name in "mean", "map", "std", "converged", "misfit", "log_evidence":
            np.testing.assert_array_equal(getattr(post, name), file[name])
    # New draws come from the stored operator, noise and local residuals, or from those kept.
    std, mean = torch.std_mean(post.sample(4096), 1)
    if post.measurements is None:
        for kept, stored in zip(
            post.interval(0.5, of=lambda x: x), post.interval(0.5), strict=True
        ):
            assert ((kept - stored).abs() < 0.3 * post.std + 2e-3).all()
    else:
        assert ((mean - post.mean).abs() < 0.2 * post.std + 2e-3).all()
    assert float(std.sum() / post.std.sum()) == pytest.approx(1, abs=0.1)


@each_release
def test_a_checkpoint(folder):
    prior, noise = li.load_prior(folder / "prior.ckpt"), li.GaussianNoise(0.01)
    operator, x = li.operators.Identity(prior.shape), prior.examples[:1]
    post = li.invert(li.simulate(x, operator, noise), operator, noise, prior)
    assert (post.mean - x).abs().max() < 0.05


@each_release
def test_the_examples_come_along_and_can_be_left_behind(folder, tmp_path):
    stored, prior = torch.load(folder / "prior.ckpt"), li.load_posterior(folder).prior
    assert len(prior.examples) == len(stored["examples"]) > 0
    assert (prior.moments is None) == (not stored.get("moments"))
    prior.save(tmp_path / "shared.ckpt")
    prior.save(tmp_path / "whole.ckpt", examples=True)
    shared, whole = (li.load_prior(tmp_path / name) for name in ("shared.ckpt", "whole.ckpt"))
    assert torch.equal(whole.unit_examples()[0], stored["examples"])
    assert (len(shared.examples), shared.digest) == (0, prior.digest)
