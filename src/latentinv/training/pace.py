"""What the first few steps of a training tell of the rest."""

from typing import NamedTuple

from torch import nn


class Pace(NamedTuple):
    """The training of these `networks` has so many `steps` to make, of about so many `seconds`."""

    steps: int
    seconds: float
    networks: nn.Module
