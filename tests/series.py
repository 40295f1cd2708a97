"""Small DICOM files, as a scanner would write them, with a patient's details in their headers."""

import numpy as np
from pydicom import Dataset, uid

PATIENT = {
    "PatientName": "Quixote^Alonso",
    "PatientID": "LM160504",
    "PatientBirthDate": "19470929",
    "StudyDate": "20160422",
    "InstitutionName": "Toboso General",
    "StudyInstanceUID": "1.2.3.98761",
    "SeriesInstanceUID": "1.2.3.98762",
    "FrameOfReferenceUID": "1.2.3.98763",
}
DETAILS = ["Quixote", "Alonso", "LM160504", "19470929", "20160422", "Toboso", "1.2.3.9876"]
# A gantry that is tilted by 36.9 degrees, and pixels that are no squares.
ALONG, DOWN, SPACING = np.array([1, 0, 0]), np.array([0, 0.8, -0.6]), (0.5, 0.75)


def position(height, row=0, column=0):
    """A pixel's point in DICOM's coordinates, by equation C.7.6.2.1-1 of the standard's part 3."""
    return np.array([-20, 30, height]) + row * SPACING[0] * DOWN + column * SPACING[1] * ALONG


def ct_slice(stored, height=0.0, **fields):
    """The values in Hounsfield units are 2 * stored - 1000."""
    file = Dataset()
    file.SOPClassUID, file.Modality, file.SeriesNumber = uid.CTImageStorage, "CT", 2
    file.update(PATIENT | {"RescaleSlope": 2, "RescaleIntercept": -1000})
    file.ImagePositionPatient = position(height).tolist()
    file.ImageOrientationPatient, file.PixelSpacing = [*map(float, [*ALONG, *DOWN])], [*SPACING]
    file.set_pixel_data(np.asarray(stored, np.int16), "MONOCHROME2", 16)
    file.SOPInstanceUID = uid.generate_uid("1.2.3.98764.")
    file.update(fields)
    return file


def save(file, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)
    return path


def write_series(folder, stored, heights=None, name="IM{}", **fields):
    """Neither the files' names nor their instance numbers are in the order of the slices."""
    numbers = np.random.default_rng(1).permutation(len(stored)).tolist()
    for index, number in enumerate(numbers):
        height = 2.5 * index if heights is None else heights[index]
        file = ct_slice(stored[index], height, InstanceNumber=number, **fields)
        save(file, folder / name.format(number))
    return numbers
