"""The estimate of the noise level, given frames that are clipped, blank or repeated."""

import pytest
import torch
from torch import nn

import latentinv as li

STD, FRAMES = 0.05, 8


@pytest.fixture(scope="module", params=[16, 56], ids=["small", "large"])
def problem(request):
    """A prior of blobs on a background of zero, and noisy frames of its images."""
    side, generator = request.param, torch.Generator().manual_seed(0)
    profile = (1 - torch.linspace(-1.5, 1.5, side).square()).clamp_min(0)
    blob, decoder = (profile * profile[:, None]).flatten(), nn.Linear(2, side**2)
    tilted = blob * torch.linspace(-1, 1, side).repeat(side)
    decoder.load_state_dict({"weight": 0.1 * torch.stack([blob, tilted], 1), "bias": 0.6 * blob})
    prior = li.Prior(decoder, 2, (1, side, side), residual=None)
    return prior, prior.sample(FRAMES) + STD * torch.randn(
        FRAMES, 1, side, side, generator=generator
    )


def estimate(prior, y):
    return li.estimate_noise(y, li.operators.Identity(prior.shape), prior)


def eight_bits(y):
    return (255 * y).round() / 255


def with_frames(y, *frames):
    return torch.cat([torch.stack(frames), y[len(frames) :]])


SOME_FRAMES_BAD = {
    "blank": lambda y: with_frames(y, 0 * y[0], 0 * y[0]),
    "mostly blank": lambda y: with_frames(y, *(0 * y[:6])),
    "constant": lambda y: with_frames(y, 0 * y[0] + 0.3, 0 * y[0] + 1),
    "nearly blank": lambda y: with_frames(y, y[0] / 255, y[1] / 255),
    "overexposed": lambda y: with_frames(y, *(y[:3] + 0.95).clamp(0, 1)),
    "far too large": lambda y: with_frames(y, 255 * y[0]),
    "blank among integers": lambda y: eight_bits(with_frames(y, 0 * y[0], 0 * y[0])),
    "one quiet frame repeated": lambda y: torch.cat([y, (0.85 * y[:1]).repeat(40, 1, 1, 1)]),
}
ALL_FRAMES_BAD = {
    "clipped to eight bits": lambda y: eight_bits(y.clamp(0, 1)),
    "one clipped picture": lambda y: eight_bits(y[:1].clamp(0, 1)),
    "saturated": lambda y: y.clamp_max(0.02),
    "each clipped elsewhere": lambda y: y.maximum(torch.linspace(-0.02, 0.02, 8).view(8, 1, 1, 1)),
    "half filled with zeros": lambda y: y * (torch.arange(y.shape[-1]) < y.shape[-1] / 2),
    "mostly nearly blank": lambda y: with_frames(y, *(y[:5] / 255)),
}


@pytest.mark.parametrize("fault", SOME_FRAMES_BAD)
def test_the_good_frames_determine_the_level(problem, fault):
    prior, y = problem
    level = estimate(prior, SOME_FRAMES_BAD[fault](y))
    assert level.determined
    assert level.std == pytest.approx(STD, rel=0.1)


@pytest.mark.parametrize("fault", ALL_FRAMES_BAD)
def test_frames_that_lost_their_noise_give_an_upper_bound(problem, fault):
    prior, y = problem
    level = estimate(prior, ALL_FRAMES_BAD[fault](y))
    assert not level.determined
    assert STD < level.std < 4 * STD


def test_copies_of_a_frame_add_no_certainty():
    prior = li.Prior(nn.Linear(1, 16), 1, (1, 4, 4), residual=None)
    y = prior.sample(1) + STD * torch.randn(1, 1, 4, 4)
    assert estimate(prior, y.repeat(100, 1, 1, 1)) == estimate(prior, y)
    assert not estimate(prior, y).determined


def test_blank_frames_alone_are_refused(problem):
    prior, y = problem
    with pytest.raises(li.InputError, match="constant"):
        estimate(prior, torch.full_like(y, 0.5))
