"""A linear Gaussian stand-in for any likelihood, around an estimate of the image under it."""

from collections.abc import Callable

import torch
from torch import Tensor

from latentinv.inference.summary import user_images
from latentinv.priors.denoising.prior import DenoisingPrior
from latentinv.problem.problem import MOST_LINEARISATION_ERROR, Problem

# So few steps of L-BFGS fit the coarse features of the image, and little of the noise.
FIRST_STEPS = 12
MOST_LINEARISATIONS = 5


def linearised(
    problem: Problem,
    prior: DenoisingPrior,
    estimate: Callable[[Problem], Tensor],
    device: torch.device,
) -> tuple[Problem, Tensor]:
    """The stand-in for one observation, and the image (*shape) around which it was made.

    This is the Gauss-Newton method, with the `estimate` of each stand-in's posterior mean as its
    step. It ends when a step stays well within the range where the last linearisation holds.
    """
    centre = _first_guess(problem, prior, device)
    for _ in range(MOST_LINEARISATIONS):
        before, centre = centre, estimate(problem.linearised(centre))
        if problem.linearisation_error(before, centre[None]) <= MOST_LINEARISATION_ERROR / 2:
            break
    return problem.linearised(centre), centre


def _first_guess(problem: Problem, prior: DenoisingPrior, device: torch.device) -> Tensor:
    """The likeliest flat image, and then a few steps up the exact likelihood."""
    likelihood = problem.likelihood(prior.units, device)
    levels = prior.grey_level + torch.linspace(-0.45, 0.45, 7, device=device)
    flat = levels[:, None].expand(-1, torch.Size(prior.shape).numel())
    heights = torch.cat([likelihood(image[None, None])[0] for image in flat])
    start = flat[heights.nan_to_num(-torch.inf).argmax()]
    x = start.clone().requires_grad_()
    optimiser = torch.optim.LBFGS([x], max_iter=FIRST_STEPS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        (value := -likelihood(x[None, None], smooth=True).sum()).backward(inputs=[x])
        return value

    optimiser.step(loss)
    # A map that has no value for some images can lead the search astray.
    return user_images(prior, x.detach() if x.isfinite().all() else start)
