"""Which family of prior `model=auto` trains, from the example images."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from latentinv.arrays.tensors import image_shape, is_volume, spread_index
from latentinv.data.mixed import Examples, odd_size, shapes_of
from latentinv.data.splitting import FEWEST_IMAGES
from latentinv.data.streamed import Images, Streamed, chunks
from latentinv.errors import InputError
from latentinv.limits import MOST_PIXELS, SMALL_PIXELS, is_large
from latentinv.problem.checks import ANY_SIZE

# Digits, clothes, head slices and discs have an `alignment` of about 0.5 or more. Photographs
# have 0, and micrographs whose cell is roughly in the middle have 0.2.
ALIGNED = 0.3
THUMBNAIL_SIDE = 8
SAMPLED_IMAGES = 128


class Family(NamedTuple):
    """Whether to train the `denoising` VAE in place of the fixed-size one, and the `reason`."""

    denoising: bool
    reason: str

    def __str__(self) -> str:
        name = "the denoising VAE" if self.denoising else "a VAE for one image size"
        return f"model=auto chose {name}, because {self.reason}."


def family_for(images: Examples) -> Family:
    """The fixed-size VAE learns what lies where, which pays only if the images are aligned."""
    if len(images) and is_volume(shapes_of(images)[0]):
        return Family(True, "the examples are volumes")
    if isinstance(images, Sequence):
        odd = f" ({odd_size(images)})" if len(set(shapes_of(images))) > 1 else ""
        return Family(True, f"the examples differ in size{odd}")
    shape = images.shape[1:]
    if not is_large(shape):
        return Family(False, f"the examples have at most {SMALL_PIXELS:,} values")
    if shape.numel() > MOST_PIXELS:
        return Family(True, f"the examples have over {MOST_PIXELS:,} values")
    if 1 in shape[1:]:
        return Family(False, "the examples are signals of one length")
    if len(images) < FEWEST_IMAGES:
        return Family(True, f"there are fewer than {FEWEST_IMAGES} examples")
    share = alignment(images)
    return Family(
        share < ALIGNED,
        f"the examples are {'not ' * (share < ALIGNED)}aligned: position explains "
        f"{max(share, 0):.0%} of their coarse variance, and {ALIGNED:.0%} counts as aligned",
    )


def one_size(images: Examples) -> Images:
    """The examples as one batch, which the fixed-size VAE needs."""
    if len(images):
        image_shape(shapes_of(images)[0])
    if not isinstance(images, Sequence):
        return images
    if len(set(shapes_of(images))) != 1:
        odd = f": {odd_size(images)}" if images else ""
        raise InputError(f"the images differ in size{odd}. {ANY_SIZE}")
    return torch.stack(list(images))


def alignment(images: Images) -> float:
    """The share of the images' variance that their mean image explains, beyond chance.

    It is taken on thumbnails, each with mean 0 and norm 1, so noise and exposure do not count.
    Then it equals the mean correlation between two different images.
    """
    some = Streamed(images.__getitem__, spread_index(len(images), SAMPLED_IMAGES))
    rows = torch.cat([_thumbnails(chunk) for chunk in chunks(some)])
    energy = float(rows.square().sum())
    if not energy:
        # Uniform images are all alike.
        return 1.0
    return (float(rows.sum(0).square().sum()) - energy) / (energy * (len(rows) - 1))


def _thumbnails(images: Tensor) -> Tensor:
    """(image, value), centred in each channel, so that a common tint is no alignment."""
    small = nn.functional.adaptive_avg_pool2d(images.double(), THUMBNAIL_SIDE)
    return nn.functional.normalize((small - small.mean((2, 3), keepdim=True)).flatten(1))
