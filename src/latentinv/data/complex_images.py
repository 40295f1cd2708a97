"""Complex examples, whose real and imaginary parts are channels."""

import numpy as np


def split_shape(shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, ...]:
    """The (channel, height, width) of an image of this type, once it is split."""
    return (2 * shape[0], *shape[1:]) if dtype.kind == "c" else shape


def split_parts(images: np.ndarray) -> np.ndarray:
    """Complex `images` (image, ...) as (image, 2, ...), and real ones as they are."""
    return np.stack([images.real, images.imag], 1) if np.iscomplexobj(images) else images
