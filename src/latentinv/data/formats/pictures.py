"""Pictures, with the values that they store. Display settings and orientation tags are ignored."""

import math
import re
from functools import partial
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

from latentinv.data.formats.stored import Stored
from latentinv.data.formats.tiff_geometry import tiff_geometry
from latentinv.errors import InputError

GREY_OR_RGB = ("MINISWHITE", "MINISBLACK", "MASK", "CFA", "LINEAR_RAW", "RGB", "PALETTE")
# By default tifffile joins all the files of a microscope's set, whichever one is opened.
_one_tiff = partial(tifffile.TiffFile, _multifile=False, is_mmstack=False, is_ndtiff=False)


def open_picture(path: Path, key: str | None) -> Stored:
    """An animation's frames are pages. Of a camera's MPO file, only the main picture counts."""
    with Image.open(path, formats=("PNG", "JPEG", "BMP", "GIF", "WEBP")) as image:
        if image.mode == "CMYK":
            raise InputError(f"{path} has the colour model CMYK; save it as RGB or grey")
        # Pillow keeps 8 bits of a 16-bit colour PNG, and its decoder's mode is the sign of one.
        deep = image.format == "PNG" and ";16" in str(image.tile[0][3])
        grey = image.mode in ("1", "L", "LA", "I;16") and image.format != "GIF"
        pages = 1 if image.format == "MPO" or deep else getattr(image, "n_frames", 1)
        shape = (pages, 1 if grey else 3, image.height, image.width)
        dtype = np.dtype(np.uint16 if deep else bool if image.mode == "1" else np.uint8)
        lossy = image.format in ("JPEG", "MPO", "WEBP")
    return Stored(path, shape, dtype, partial(_picture, path, shape, dtype), "picture", lossy=lossy)


def _picture(path: Path, shape: tuple[int, ...], dtype: np.dtype, index: Any) -> np.ndarray:
    if dtype == np.uint16:
        pages = [np.atleast_3d(imagecodecs.png_decode(path.read_bytes()))]
    else:
        with Image.open(path) as image:
            pages = []
            for page in range(shape[0]):
                image.seek(page)
                pages.append(np.asarray(image.convert("LA" if shape[1] == 1 else "RGBA")))
    planes = np.moveaxis(np.stack(pages), -1, 1)
    planes = _without_alpha(path, planes) if planes.shape[1] in (2, 4) else planes
    return np.broadcast_to(planes.astype(dtype, copy=False), shape)[index]


def _without_alpha(path: Path, planes: np.ndarray) -> np.ndarray:
    if (planes[:, -1] != (np.iinfo(planes.dtype).max if planes.dtype.kind in "iu" else 1)).any():
        raise InputError(
            f"{path} has transparent pixels, whose values are unknown; flatten it, or if its "
            "last channel is data, save it as .npy"
        )
    return planes[:, :-1]


def open_tiff(path: Path, key: str | None) -> Stored:
    """Writers call any axis before the rows channels, so such a file is of the kind `planes`.

    Whatever order the file has, pages run through its Z axis first, so a volume's are consecutive.
    """
    with _one_tiff(path) as file:
        series = [own for own in file.series if not own.keyframe.is_reduced]
        first, page, imagej = series[0], series[0].keyframe, file.imagej_metadata or {}
        _require_all_pages(path, file)
        if any(own.shape != first.shape or own.dtype != first.dtype for own in series):
            raise InputError(f"{path} has pages of different sizes or types")
        model, lossy = tifffile.PHOTOMETRIC(page.photometric).name, page.compression in (6, 7)
        # The JPEG decoder turns YCbCr into RGB.
        if model not in GREY_OR_RGB and not (model == "YCBCR" and lossy and page.axes == "YXS"):
            model = model.replace("SEPARATED", "CMYK").replace("YCBCR", "YCbCr")
            raise InputError(f"{path} has the colour model {model}; save it as RGB or grey")
        if imagej.get("cf", 0) != 0 or _is_scaled(page.tags.valueof("GDAL_METADATA", "")):
            raise InputError(
                f"{path} has a calibration that is not applied here; save its true values as floats"
            )
        # In a microscopist's file, a palette is only the table that displays the counts.
        palette = page.colormap if model == "PALETTE" and not (imagej or file.is_ome) else None
        guessed = first.kind in ("shaped", "imagej", "ome") and first.axes[-1] != "S"
        alpha = bool(page.extrasamples) and page.extrasamples[-1] != 0
        geometry = tiff_geometry(file, page, "Z" in first.axes or "T" not in first.axes)
    # The axis of the channels, counted from the end.
    labels = re.sub("(?<=Q)Q(?=YX)", "C", first.axes)
    axis = next((labels.index(label) - len(labels) for label in "SC" if label in labels), None)
    channels, height, width = first.shape[axis] if axis else 1, page.imagelength, page.imagewidth
    shape = (len(series) * math.prod(first.shape) // (channels * height * width), channels)
    doubt = guessed and channels > 1 and imagej.get("mode") not in ("composite", "color")
    alpha, line = alpha and not doubt, (imagej.get("c0", 0), imagej.get("c1", 1))
    dtype = np.dtype(np.uint8 if palette is not None else first.dtype if line == (0, 1) else float)
    depth = first.shape[labels.index("Z")] if "Z" in labels else None
    # These axes go just before the rows and columns.
    moved = [labels.index("Z") - len(labels)] if depth else []
    moved += [axis] if axis else []

    def fetch(index: Any) -> np.ndarray:
        with _one_tiff(path) as file:
            values = np.stack([own.asarray() for own in file.series if not own.keyframe.is_reduced])
        values = np.moveaxis(values, moved, range(-2 - len(moved), -2))
        planes = values.reshape(*shape, height, width)
        planes = _without_alpha(path, planes) if alpha else planes
        if palette is not None:
            colours = palette >> 8 if palette.max() > 255 else palette
            planes = np.moveaxis(colours.astype(dtype).take(planes[:, 0], axis=1), 0, 1)
        return (planes if line == (0, 1) else line[0] + line[1] * planes.astype(dtype))[index]

    sides = (shape[0], channels - alpha if palette is None else 3, height, width)
    kind = "planes" if doubt else "picture"
    return Stored(path, sides, dtype, fetch, kind, lossy=lossy, depth=depth, geometry=geometry)


def _require_all_pages(path: Path, file: tifffile.TiffFile) -> None:
    """tifffile only logs a missing page, and leaves it out or fills it with zeros."""
    file.filehandle.seek(file.pages.next_page_offset or 0)
    # ScanImage's files may end their chain of pages in any way.
    if any(file.filehandle.read(file.tiff.offsetsize)) and not file.is_scanimage:
        raise InputError(f"{path} is cut short: its last pages are missing")
    if any(page is None for own in file.series if own.kind == "ome" for page in own):
        raise InputError(f"{path} lacks planes that its OME description lists")


def _is_scaled(metadata: str) -> bool:
    """Whether GDAL's metadata give the values a scale or an offset."""
    items = re.findall(r'role="(scale|offset)"[^>]*>([^<]+)', metadata)
    return any(float(value) != (1 if role == "scale" else 0) for role, value in items)
