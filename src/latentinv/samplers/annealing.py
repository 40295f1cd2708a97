"""Bringing the likelihood in gradually, so that chains from the prior find its modes."""

import math

import torch
from torch import Tensor

from latentinv.arrays.tensors import uniform
from latentinv.diagnostics.convergence import GROUPS


def powers(log_likelihood: Tensor, ratio: float, most: int) -> Tensor:
    """Geometric ladders (observation, stage) that end at 1, with rungs at most `ratio` apart.

    `log_likelihood` (observation, chain) is at draws from the prior. At the first rung it varies
    by about one nat among them. There are at most `most` stages.
    """
    finite = log_likelihood.where(log_likelihood.isfinite(), torch.nan)
    low, high = finite.nanquantile(finite.new_tensor([0.1, 0.9]), dim=1)
    depth = ((high - low) / 2).nan_to_num(1).clamp_min(1).log()
    stages = min(math.ceil(float(depth.max()) / math.log(ratio)), most - 2) + 2
    return (depth[:, None] * torch.linspace(-1, 0, stages).to(depth)).exp().float()


def survivors(potential: Tensor, margin: float, generator: torch.Generator) -> Tensor:
    """For each chain, itself or, if it is over `margin` behind, another of its group to copy.

    Resampling by weight would soon leave one ancestor in a group of eight, and lose light modes
    with it. Groups never mix, so that they cannot come to agree by descent.
    """
    grouped = potential.unflatten(1, (GROUPS, -1))
    size = grouped.shape[-1]
    alive = grouped <= grouped.amin(-1, keepdim=True) + margin
    lots = uniform(grouped, generator, *grouped.shape, size) + alive[..., None, :]
    own = torch.arange(potential.shape[1], device=potential.device).view(GROUPS, size)
    return own.where(alive, own[:, :1] + lots.argmax(-1)).flatten(1)
