"""Reconstructions that were made elsewhere."""

from statistics import NormalDist

from latentinv.arrays.tensors import Array, finite_tensor
from latentinv.baselines.problem import Estimate
from latentinv.errors import InputError


def external(
    mean: Array, std: Array | None = None, lower: Array | None = None, upper: Array | None = None
) -> Estimate:
    """An estimate of the images `mean` (observation, *shape), which are taken as they are.

    Its 90% intervals are from `lower` to `upper`, or else those of a Gaussian with this `std`.
    """
    images = finite_tensor(mean, "mean").cpu()
    given = {"std": std, "lower": lower, "upper": upper}
    parts = {k: finite_tensor(own, k).to(images) for k, own in given.items() if own is not None}
    if images.ndim not in (4, 5):
        raise InputError(
            f"mean must be (observation, channel, height, width), got {tuple(images.shape)}"
        )
    for name, own in parts.items():
        if own.shape != images.shape:
            raise InputError(f"{name} is {tuple(own.shape)}, and mean {tuple(images.shape)}")
    if ("lower" in parts) != ("upper" in parts):
        raise InputError("give both the lower and the upper bounds, or neither")
    if "std" in parts:
        if (parts["std"] < 0).any():
            raise InputError("std holds negative values")
        reach = NormalDist().inv_cdf(0.95) * parts["std"]
        parts = {"lower": images - reach, "upper": images + reach} | parts
    if parts and (parts["lower"] > parts["upper"]).any():
        raise InputError("some lower bounds lie above their upper bounds")
    return Estimate(images, parts.get("std"), parts.get("lower"), parts.get("upper"))
