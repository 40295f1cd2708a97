"""The learning rate over time."""

import math

import torch


def one_cycle(optimiser: torch.optim.Optimizer, steps: int) -> torch.optim.lr_scheduler.LambdaLR:
    """A rate that rises over a tenth of the `steps`, then falls to zero along a cosine."""

    def factor(step: int) -> float:
        done = (step + 0.5) / steps
        return min(10 * done, (1 + math.cos(math.pi * (done - 0.1) / 0.9)) / 2)

    return torch.optim.lr_scheduler.LambdaLR(optimiser, factor)
