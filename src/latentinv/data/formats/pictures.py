"""PNG, JPEG and TIFF files, with the values that they hold and no scaling."""

from functools import partial
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from PIL import Image, ImageOps

from latentinv.data.formats.stored import Stored
from latentinv.errors import InputError


def open_picture(path: Path, key: str | None) -> Stored:
    with Image.open(path, formats=("PNG", "JPEG", "BMP")) as image:
        grey = image.mode in ("1", "L", "LA", "I;16")
        # Pillow keeps 8 bits of a 16-bit colour PNG, and its decoder's mode is the sign of one.
        deep = image.format == "PNG" and ";16" in str(image.tile[0][3])
        turned = image.format == "JPEG" and image.getexif().get(0x0112, 1) > 4
        size = image.size if turned else image.size[::-1]
    shape, dtype = (1, 1 if grey else 3, *size), np.dtype(np.uint16 if deep else np.uint8)
    return Stored(path, shape, dtype, partial(_picture, path, shape[1], deep), "picture")


def _picture(path: Path, channels: int, deep: bool, index: Any) -> np.ndarray:
    if deep:
        values = np.atleast_3d(imagecodecs.png_decode(path.read_bytes()))
    else:
        with Image.open(path) as image:
            upright = ImageOps.exif_transpose(image) if image.format == "JPEG" else image
            values = np.asarray(upright.convert("LA" if channels == 1 else "RGBA"))
    planes = np.moveaxis(values, -1, 0)[None]
    if planes.shape[1] in (2, 4):
        planes = _opaque(path, planes)
    return np.broadcast_to(planes, (1, channels, *planes.shape[2:]))[index]


def _opaque(path: Path, planes: np.ndarray) -> np.ndarray:
    full = np.iinfo(planes.dtype).max if planes.dtype.kind in "iu" else 1
    if (planes[:, -1] != full).any():
        raise InputError(f"{path} has transparent pixels, whose values are unknown; flatten it")
    return planes[:, :-1]


def open_tiff(path: Path, key: str | None) -> Stored:
    """The pages of a stack are separate images."""
    with tifffile.TiffFile(path) as file:
        series = [own for own in file.series if not own.keyframe.is_reduced]
        first, page = series[0], series[0].keyframe
        if any(own.shape != first.shape or own.dtype != first.dtype for own in series):
            raise InputError(f"{path} has pages of different sizes or types")
        sizes = dict(zip(first.axes, first.shape, strict=True))
        channels = sizes.get("S", 1) * sizes.get("C", 1)
        pages = len(series) * first.size // (channels * sizes["Y"] * sizes["X"])
        palette = page.photometric == tifffile.PHOTOMETRIC.PALETTE and not file.is_imagej
        alpha = bool(page.extrasamples) and page.extrasamples[-1] != 0
    shape = (pages, 3 if palette else channels - alpha, sizes["Y"], sizes["X"])
    dtype = np.dtype(np.uint8) if palette else first.dtype
    return Stored(path, shape, dtype, partial(_tiff, path, palette, alpha), "picture")


def _tiff(path: Path, palette: bool, alpha: bool, index: Any) -> np.ndarray:
    with tifffile.TiffFile(path) as file:
        series = [own for own in file.series if not own.keyframe.is_reduced]
        axes, page = "." + series[0].axes, series[0].keyframe
        values = np.stack([own.asarray() for own in series])
        inner = [axes.index(axis) for axis in "CSYX" if axis in axes]
        values = np.moveaxis(values, inner, range(-len(inner), 0))
        pages = int(np.prod(values.shape[: -len(inner)]))
        planes = values.reshape(pages, -1, *values.shape[-2:])
        if palette:
            table = np.asarray(page.colormap)
            table = (table >> 8 if table.max() > 255 else table).astype(np.uint8)
            planes = np.moveaxis(table[:, planes[:, 0]], 0, 1)
        elif page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and planes.dtype.kind in "bu":
            planes = ~planes
    return (_opaque(path, planes) if alpha else planes)[index]
