"""The built-in networks by name."""

from collections.abc import Sequence

from latentinv.errors import InputError
from latentinv.limits import is_large
from latentinv.priors.networks import MLP, Conv, Linear, Networks
from latentinv.priors.pyramid import Pyramid

BUILT_IN: dict[str, type[Networks]] = {
    "mlp": MLP,
    "conv": Conv,
    "pyramid": Pyramid,
    "linear": Linear,
}


def architecture_for(model: str, shape: Sequence[int]) -> type[Networks]:
    """`auto` and `conv` mean the pyramid where images are large."""
    if model in ("auto", "conv") and is_large(shape):
        return Pyramid
    if model not in ("auto", *BUILT_IN):
        raise InputError(
            f"model must be one of auto, denoising, {', '.join(BUILT_IN)}, got {model!r}"
        )
    return BUILT_IN.get(model, MLP)
