"""The sizes past which a problem is refused, because its dense matrices would not fit."""

import math
from collections.abc import Sequence

from latentinv.errors import InputError

MOST_PIXELS = 8192
MOST_ENTRIES = 2**27


def check_pixels(shape: Sequence[int]) -> None:
    """Refuse images whose residual covariance is too large to factor."""
    if math.prod(shape) > MOST_PIXELS:
        raise InputError(
            f"images of shape {tuple(shape)} have {math.prod(shape)} values, "
            f"and at most {MOST_PIXELS} are supported"
        )


def fits(shape: Sequence[int], output_shape: Sequence[int]) -> bool:
    """Whether an operator's dense matrix is within the limits."""
    pixels = math.prod(shape)
    return pixels <= MOST_PIXELS and pixels * math.prod(output_shape) <= MOST_ENTRIES


def check_operator(shape: Sequence[int], output_shape: Sequence[int]) -> None:
    """Refuse an operator whose dense matrix is too large."""
    check_pixels(shape)
    if not fits(shape, output_shape):
        raise InputError(
            f"{math.prod(output_shape)} measurements of {math.prod(shape)} values make a matrix "
            f"of more than the supported {MOST_ENTRIES} entries"
        )
