"""What one DICOM file says about each of its frames, and those frames' values.

Section numbers are those of the DICOM standard, part 3.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.pixels import apply_color_lut, apply_modality_lut, get_decoder, pixel_array
from scipy import ndimage

from latentinv.data.formats import dicom_codecs
from latentinv.data.formats.stored import check_count, reading, silenced
from latentinv.data.formats.visible import COUNTER

dicom_codecs.register()

# In Hounsfield units: air, and the lowest value of the usual 12-bit scale, which noise reaches.
AIR, LOWEST_CT = -1000, -1024


@dataclass(frozen=True)
class Frame:
    """Frame `index` of a `file`. Its values are (channel, height, width) `shape` of `dtype`.

    `position` is that of its first pixel, in DICOM's coordinates and in millimetres.
    `orientation` has the direction along a row and then that down a column. `spacing` is between
    (slices, rows, columns). `moment` orders the frames that lie at one position.
    """

    file: Path
    index: int
    study: str
    series: str
    series_number: int | None
    modality: str
    localiser: bool
    shape: tuple[int, int, int]
    dtype: np.dtype
    lossy: bool
    rescale: tuple[float, float] | None
    position: tuple[float, ...] | None
    orientation: tuple[float, ...] | None
    spacing: tuple[float | None, float | None, float | None]
    moment: tuple[int, ...]

    @property
    def in_hounsfield_units(self) -> bool:
        return self.modality == "CT" and bool(self.rescale) and not self.localiser


def frames_in(file: Path, folder: Path | None) -> tuple[Frame, ...]:
    """A file that is no image, such as a report, has none. `folder` is that of its series."""
    with _reading(file, folder):
        status = file.stat()
        return _frames(file, status.st_size, status.st_mtime_ns)


@contextmanager
def _reading(file: Path, folder: Path | None) -> Iterator[None]:
    """Scanners name files after patients, so a message tells such a file by its size instead."""
    name: Path | str = file
    if folder and not COUNTER.fullmatch(file.name):
        name = f"the file of {file.stat().st_size:,} bytes in {folder}"
    with silenced("pydicom"), reading(name):
        yield


def _read(file: Path, pixels: bool) -> pydicom.Dataset:
    """Old scanners leave out the preamble, and with it the statement of the encoding."""
    header = pydicom.dcmread(file, force=True, stop_before_pixels=not pixels)
    if not header.file_meta.get("TransferSyntaxUID"):
        implicit, little = header.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        header.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    return header


# A job opens a series several times, and a header takes a millisecond.
@lru_cache(maxsize=2**15)
def _frames(file: Path, size: int, changed: int) -> tuple[Frame, ...]:
    header = _read(file, pixels=False)
    if "BitsAllocated" not in header:
        kind = uid.UID(header.file_meta.get("MediaStorageSOPClassUID") or "")
        kind = kind or uid.UID(header.get("SOPClassUID") or "")
        if kind and "Image Storage" not in kind.name:
            return ()
        raise (EOFError if kind else ValueError)("its header describes no image")
    syntax = header.file_meta.TransferSyntaxUID
    if not _is_decodable(syntax):
        raise ValueError(
            f"its transfer syntax, {syntax.name}, is not decoded; export it uncompressed"
        )
    check_count(file, count := int(header.get("NumberOfFrames") or 1))
    if syntax in (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian):
        if count * header.Rows * header.Columns * header.BitsAllocated > 8 * size:
            raise EOFError("its header promises more pixels")
    elif count > size:
        raise EOFError("its header promises more frames")
    return tuple(_frame(file, header, index) for index in range(count))


def _is_decodable(syntax: uid.UID) -> bool:
    try:
        return get_decoder(syntax).is_available
    except NotImplementedError:
        return False


def _frame(file: Path, header: pydicom.Dataset, index: int) -> Frame:
    def stated(group: str, name: str) -> tuple[float, ...] | None:
        """An enhanced file has it in the frame's own functional group, or the shared (C.7.6.16)."""
        groups = [
            *(header.get("PerFrameFunctionalGroupsSequence") or [])[index : index + 1],
            *(header.get("SharedFunctionalGroupsSequence") or []),
        ]
        for item in *(item for own in groups for item in own.get(group) or []), header:
            if (value := item.get(name)) not in (None, ""):
                return tuple(map(float, np.atleast_1d(value)))
        return None

    def number(group: str, name: str) -> float | None:
        return (stated(group, name) or (None,))[0]

    slope = number("PixelValueTransformationSequence", "RescaleSlope")
    slope = slope or number("", "DoseGridScaling")
    intercept = number("PixelValueTransformationSequence", "RescaleIntercept")
    rescale = None if slope is intercept is None else (slope or 1.0, intercept or 0.0)
    kinds = np.atleast_1d(header.get("ImageType") or "").tolist()
    position = stated("PlanePositionSequence", "ImagePositionPatient")
    orientation = stated("PlaneOrientationSequence", "ImageOrientationPatient")
    # One position for a Siemens mosaic, or for many frames, is not that of each tile or frame.
    each = "PerFrameFunctionalGroupsSequence" in header or "GridFrameOffsetVector" in header
    vague = "MOSAIC" in kinds or ((number("", "NumberOfFrames") or 1) > 1 and not each)
    if len(position or ()) != 3 or len(orientation or ()) != 6 or vague:
        position = orientation = None
    if position and orientation and (offsets := stated("", "GridFrameOffsetVector")):
        normal = np.cross(orientation[:3], orientation[3:])
        position = tuple((position + (offsets[index] - offsets[0]) * normal).tolist())
    rows, columns = (*(stated("PixelMeasuresSequence", "PixelSpacing") or ()), None, None)[:2]
    between = number("PixelMeasuresSequence", "SpacingBetweenSlices")
    thickness = number("PixelMeasuresSequence", "SliceThickness")
    times = ("TemporalPositionIndex", "TemporalPositionIdentifier", "EchoNumbers", "InstanceNumber")
    palette = header.get("PhotometricInterpretation") == "PALETTE COLOR"
    series_number = number("", "SeriesNumber")
    return Frame(
        file,
        index,
        study=f"{header.get('PatientID')} {header.get('StudyInstanceUID')}",
        series=str(header.get("SeriesInstanceUID") or ""),
        series_number=None if series_number is None else int(series_number),
        modality=str(header.get("Modality") or ""),
        localiser="LOCALIZER" in kinds,
        shape=(3 if palette else header.get("SamplesPerPixel", 1), header.Rows, header.Columns),
        dtype=_dtype(header, bool(rescale), palette),
        lossy=header.get("LossyImageCompression") == "01",
        rescale=rescale,
        position=position,
        orientation=orientation,
        spacing=(abs(between) if between else thickness, rows, columns),
        moment=(*(int(number("FrameContentSequence", name) or 0) for name in times), index),
    )


def _dtype(header: pydicom.Dataset, rescaled: bool, palette: bool) -> np.dtype:
    """That of the values once they are read. Only float pixels lack a representation."""
    if palette:
        return np.dtype(f"u{header.RedPaletteColorLookupTableDescriptor[2] // 8}")
    if rescaled or "ModalityLUTSequence" in header or "PixelRepresentation" not in header:
        return np.dtype(np.float64 if header.BitsAllocated > 32 else np.float32)
    return np.dtype(f"{'ui'[header.PixelRepresentation]}{max(header.BitsAllocated // 8, 1)}")


def values_of(frames: list[Frame], folder: Path | None) -> Iterator[np.ndarray]:
    """The (channel, height, width) values of these `frames`, which are all from one file."""
    with _reading(frames[0].file, folder):
        header = _read(frames[0].file, pixels=True)
        values = [_true_values(header, own, pixel_array(header, index=own.index)) for own in frames]
    return (np.moveaxis(np.atleast_3d(own), -1, 0) for own in values)


def _true_values(header: pydicom.Dataset, frame: Frame, stored: np.ndarray) -> np.ndarray:
    """After the modality's transformation (C.11.1), and without padding. No window is applied."""
    if header.get("PhotometricInterpretation") == "PALETTE COLOR":
        return apply_color_lut(stored, header)[..., :3]
    if frame.rescale:
        values = stored * frame.rescale[0] + frame.rescale[1]
    else:
        values = apply_modality_lut(stored, header)
    if stored.ndim > 2:
        return values
    padding = _stated_padding(header, stored)
    if frame.in_hounsfield_units:
        corners = values[[0, 0, -1, -1], [0, -1, 0, -1]]
        # Not every scanner states its padding, which fills the corners outside the field of view.
        if (corners == corners[0]).all() and corners[0] < LOWEST_CT:
            padding |= values == corners[0]
        # Measured pixels may have the padding's value too. Where that is air, nothing need change,
        # and where it is tissue, only the regions that reach the edge are padding.
        tissue = padding & (values > AIR)
        if tissue.any():
            regions = ndimage.label(np.pad(tissue, 1, constant_values=True))[0]
            tissue = regions[1:-1, 1:-1] == regions[0, 0]
        return np.where(tissue | (padding & (values < LOWEST_CT)), AIR, values)
    if padding.any() and not padding.all():
        return values.clip(values[~padding].min(), values[~padding].max())
    return values


def _stated_padding(header: pydicom.Dataset, stored: np.ndarray) -> np.ndarray:
    """Which pixels are no part of the image (C.7.5.1.1.2)."""
    value: Any = header.get("PixelPaddingValue")
    if not isinstance(value, int):
        return np.zeros(stored.shape, bool)
    limit = header.get("PixelPaddingRangeLimit")
    # Scanners often write a negative value as unsigned, which the pixels' own type undoes.
    ends = np.array([value, limit if isinstance(limit, int) else value]).astype(stored.dtype)
    return (stored >= ends.min()) & (stored <= ends.max())
