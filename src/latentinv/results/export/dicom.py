"""Estimates as DICOM series of secondary captures (part 3, A.8.1), made from nothing but arrays.

Every UID is random and new, and the fields for the patient and for dates are empty.
"""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.uid import SecondaryCaptureImageStorage, generate_uid
from pydicom.valuerep import DSfloat

from latentinv.arrays.geometry import FLIP_DICOM, Geometry
from latentinv.system.atomic import atomic_buffer

# The standard requires these fields, and lets them be empty.
EMPTY = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "PatientOrientation"),
    *("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName"),
)
HIGHEST = np.iinfo(np.uint16).max


class Study:
    """The estimates of one image or volume, which a viewer may then lay over each other."""

    def __init__(self) -> None:
        self.uid, self.frame_of_reference, self.count = generate_uid(None), generate_uid(None), 0

    def write(
        self, folder: Path, values: np.ndarray, geometry: Geometry | None, description: str
    ) -> None:
        """A file for each plane of `values`, which is (height, width) or (depth, height, width).

        Viewers take only integers, so the series' range is cut into 16 bits, and rescaled.
        """
        self.count += 1
        planes, series = values.reshape(-1, *values.shape[-2:]).astype(float), generate_uid(None)
        planes = np.nan_to_num(planes, nan=0, posinf=0, neginf=0)
        low, span = planes.min(), np.ptp(planes)
        intercept, slope = _decimals([low, span / HIGHEST or 1])
        geometry = geometry and geometry.in_unit("mm")
        for number, plane in enumerate(planes):
            file = Dataset()
            for keyword in EMPTY:
                setattr(file, keyword, "")
            file.SOPClassUID, file.SOPInstanceUID = SecondaryCaptureImageStorage, generate_uid(None)
            file.StudyInstanceUID, file.SeriesInstanceUID = self.uid, series
            file.SeriesNumber, file.InstanceNumber = self.count, number + 1
            file.Modality, file.ConversionType = "OT", "WSD"
            file.ImageType = ["DERIVED", "SECONDARY"]
            file.SeriesDescription = f"latentinv {description}"
            file.RescaleIntercept, file.RescaleSlope, file.RescaleType = intercept, slope, "US"
            if geometry:
                self._place(file, geometry.of_planes([number]))
            stored = np.rint((plane - intercept) / slope).clip(0, HIGHEST).astype(np.uint16)
            file.set_pixel_data(stored, "MONOCHROME2", 16, generate_instance_uid=False)
            with atomic_buffer(folder / f"{number:04}.dcm") as buffer:
                file.save_as(buffer, enforce_file_format=True)

    def _place(self, file: Dataset, geometry: Geometry) -> None:
        depth, *sides = geometry.spacing
        file.PixelSpacing = _decimals(sides)
        if depth:
            file.SpacingBetweenSlices = _decimals([depth])[0]
        # A density map's axes are no patient's.
        if geometry.affine and geometry.space != "map":
            _, down, along, origin = np.array(geometry.affine)[:3].T * FLIP_DICOM
            down, along = down / np.linalg.norm(down), along / np.linalg.norm(along)
            # DICOM cannot hold rows that are skew to the columns.
            if abs(down @ along) < 1e-4:
                file.ImageOrientationPatient = _decimals([*along, *down])
                file.ImagePositionPatient = _decimals(origin)
                file.FrameOfReferenceUID = self.frame_of_reference
                file.SliceThickness = file.PositionReferenceIndicator = None


def _decimals(values: Iterable[float]) -> list[DSfloat]:
    """As DICOM's decimal strings, which have at most 16 characters, will hold them."""
    return [DSfloat(str(DSfloat(float(own), auto_format=True))) for own in values]
