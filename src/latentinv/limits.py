"""The sizes at which the method changes, and those past which a problem is refused."""

import math
from collections.abc import Sequence

from latentinv.errors import InputError

SMALL_PIXELS = 3072
DENSE_PIXELS = 8192
DENSE_ENTRIES = 2**27
MOST_PIXELS = 2**20
MOST_MEASUREMENTS = 2**24


def is_large(shape: Sequence[int]) -> bool:
    """Whether images are so large that convolutions and matrix-free algebra are the default."""
    return math.prod(shape) > SMALL_PIXELS


def check_pixels(shape: Sequence[int], most: int = MOST_PIXELS, subject: str = "") -> None:
    if math.prod(shape) > most:
        raise InputError(
            f"images of shape {tuple(shape)} have {math.prod(shape)} values, "
            f"and at most {most} are supported{subject and f' by {subject}'}"
        )


def check_operator(shape: Sequence[int], output_shape: Sequence[int] = ()) -> None:
    """Refuse an operator of absurd size, before anything is allocated for it."""
    check_pixels(shape, MOST_MEASUREMENTS, "an operator")
    if math.prod(output_shape) > MOST_MEASUREMENTS:
        raise InputError(
            f"a measurement {tuple(output_shape)} has {math.prod(output_shape):,} values, "
            f"and at most {MOST_MEASUREMENTS:,} are supported"
        )


def fits(shape: Sequence[int], output_shape: Sequence[int]) -> bool:
    """Whether an operator's dense matrix is within the limits."""
    pixels = math.prod(shape)
    return pixels <= DENSE_PIXELS and pixels * math.prod(output_shape) <= DENSE_ENTRIES


def check_entries(shape: Sequence[int], output_shape: Sequence[int]) -> None:
    """Refuse an operator whose dense matrix is too large."""
    if (entries := math.prod(shape) * math.prod(output_shape)) > DENSE_ENTRIES:
        raise InputError(
            f"{math.prod(output_shape)} measurements of {math.prod(shape)} values make a matrix "
            f"of {8 * entries / 2**30:.1f} GiB, and at most {DENSE_ENTRIES} entries are supported"
        )


def check_dense(shape: Sequence[int], output_shape: Sequence[int], subject: str) -> None:
    """Refuse a problem that is too large for the `subject`, which needs dense matrices."""
    check_pixels(shape, DENSE_PIXELS, subject)
    check_entries(shape, output_shape)
