"""Exports hold the values and the geometry, as each format's own library reads them."""

import mrcfile
import nibabel
import numpy as np
import pydicom
import pytest
import tifffile
from astropy.io import fits
from astropy.wcs import WCS
from numpy.testing import assert_allclose, assert_array_equal
from pydicom.pixels import apply_modality_lut
from series import position, write_series

import latentinv as li
from latentinv.arrays.geometry import Geometry, Place
from latentinv.results.export.files import PLACED, write_images

STORED = np.random.default_rng(0).integers(0, 900, (6, 5, 7))
TO_RAS = [-1, -1, 1]


def exported(images, folder, formats=PLACED):
    arrays = {"mean": list(images.values.float().numpy())}
    write_images(arrays, images.names, images.places, formats, folder)


@pytest.mark.parametrize("dims", [2, 3])
def test_a_tilted_series_in_every_format(tmp_path, dims):
    write_series(tmp_path / "in", STORED)
    exported(li.read_images(tmp_path / "in", "1:6:2", dims), tmp_path)
    units = 2 * STORED[1::2] - 1000

    image = nibabel.load(tmp_path / "nifti/series2_mean.nii.gz")
    assert_array_equal(image.get_fdata().T, units)
    assert_allclose((image.affine @ [3, 2, 1, 1])[:3], position(7.5, 2, 3) * TO_RAS, rtol=1e-6)
    assert (image.header["qform_code"], image.header.get_xyzt_units()[0]) == (0, "mm")

    for n, path in enumerate(sorted(tmp_path.glob("dicom/series2_mean/*"))):
        file = pydicom.dcmread(path)
        assert_allclose(apply_modality_lut(file.pixel_array, file), units[n], atol=1800 / 2**17)
        assert_allclose(file.ImagePositionPatient, position(2.5 + 5 * n))
        assert_allclose(file.ImageOrientationPatient, [1, 0, 0, 0, 0.8, -0.6])
        assert file.PixelSpacing == [0.5, 0.75]
    assert n == 2

    with mrcfile.open(tmp_path / "mrc/series2_mean.mrc") as file:
        assert_array_equal(file.data, units)
        assert_allclose(file.voxel_size.item(), [0.75e7, 0.5e7, 4e7])
    values, header = fits.getdata(tmp_path / "fits/series2_mean.fits", header=True)
    assert_array_equal(values, units)
    assert_allclose([header[f"CDELT{axis}"] for axis in "123"], [0.75, 0.5, 4])

    name = "series2_mean.tif" if dims == 3 else "series2_3_mean.tif"
    with tifffile.TiffFile(tmp_path / "tiff" / name) as file:
        assert_array_equal(file.asarray(), units if dims == 3 else units[1])
        assert_allclose(file.pages[0].resolution, [1 / 0.75, 2])
        assert file.imagej_metadata["unit"] == "mm"
        assert dims == 2 or file.imagej_metadata["spacing"] == pytest.approx(4)


def test_uneven_slices_each_keep_their_own_position(tmp_path):
    write_series(tmp_path / "in", STORED[:3], heights := [0, 1, 7])
    exported(li.read_images(tmp_path / "in"), tmp_path)
    for n, height in enumerate(heights):
        affine = nibabel.load(tmp_path / f"nifti/series2_{n}_mean.nii.gz").affine
        assert_allclose((affine @ [3, 2, 0, 1])[:3], position(height, 2, 3) * TO_RAS, rtol=1e-6)
        file = pydicom.dcmread(tmp_path / f"dicom/series2_mean/{n:04}.dcm")
        assert_allclose(file.ImagePositionPatient, position(height))


def test_nifti_keeps_its_space_and_each_time_is_a_file(tmp_path):
    affine = np.array([[0, -2, 0, 10], [-1.5, 0, 0, 20], [0, 0, 3, 30], [0, 0, 0, 1]])
    image = nibabel.Nifti1Image(STORED.reshape(2, 3, 5, 7).T.astype("f4"), None)
    image.set_sform(affine, "mni")
    nibabel.save(image, tmp_path / "a.nii.gz")
    exported(li.read_images(tmp_path / "a.nii.gz"), tmp_path, ["nifti"])
    second = nibabel.load(tmp_path / "nifti/a_3_mean.nii.gz")
    assert_array_equal(second.get_fdata().T, STORED[3:])
    for found, code in second.get_sform(coded=True), second.get_qform(coded=True):
        assert_allclose(found, affine, atol=1e-5)
        assert code == 4


def test_a_block_of_a_map_keeps_its_origin(tmp_path):
    with mrcfile.new(tmp_path / "a.map", STORED.astype("f4")) as file:
        file.voxel_size, file.header.origin = (1, 2, 3), (10, 20, 30)
    exported(li.read_images(tmp_path / "a.map", "2:", 3), tmp_path)
    assert mrcfile.validate(tmp_path / "mrc/a_mean.mrc")
    with mrcfile.open(tmp_path / "mrc/a_mean.mrc") as file:
        assert (file.voxel_size.item(), file.header.origin.item()) == ((1, 2, 3), (10, 20, 36))
    assert "ImagePositionPatient" not in pydicom.dcmread(tmp_path / "dicom/a_mean/0000.dcm")


@pytest.mark.parametrize(
    "cards",
    [
        {"CD1_1": -0.01, "CD1_2": 0.004, "CD2_1": 0.003, "CD2_2": 0.02, "CD3_3": 5},
        {"CDELT1": -0.01, "CDELT2": 0.02, "CDELT3": 5, "PC1_2": 0.3, "PC2_1": -0.2},
        {"CDELT1": -0.01, "CDELT2": 0.02, "CDELT3": 5, "CROTA2": 30},
    ],
)
def test_a_finer_block_of_a_cube_lies_on_the_same_sky(tmp_path, cards):
    sky = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CTYPE3": "FREQ", "CRVAL1": 80, "CRVAL2": 9}
    header = fits.Header(sky | cards | {"CRPIX1": 3, "CRPIX2": 1.5, "OBSERVER": "Leavitt"})
    fits.writeto(tmp_path / "a.fits", STORED.astype("f4"), header)
    volume, planes, geometry = li.read_images(tmp_path / "a.fits").places[4]
    place = Place(volume, planes, geometry.refined((1, 3, 5)))
    write_images({"mean": [np.zeros((1, 15, 35), "f4")]}, ["a"], [place], ["fits"], tmp_path)
    found = fits.getheader(tmp_path / "fits/a_mean.fits")
    assert "OBSERVER" not in found
    # The middle of the block that the coarse pixel in row 2 and column 6 covers.
    assert_allclose(
        WCS(found, fix=False).pixel_to_world_values(32, 7, 0),
        WCS(header, fix=False).pixel_to_world_values(6, 2, 4),
        rtol=1e-12,
    )


@pytest.mark.parametrize("shape", [(2, 5, 7), (3, 5, 7), (2, 3, 5, 7), (3, 4, 5, 7)])
@pytest.mark.parametrize("geometry", [None, Geometry((0.3, 0.2, 0.1), "µm")])
def test_channels_come_back_with_or_without_a_geometry(tmp_path, shape, geometry):
    image, dims = np.random.default_rng(0).random(shape, np.float32), len(shape) - 1
    place = Place(("a", 0), range(shape[1] if dims == 3 else 1), geometry)
    write_images({"std": [image]}, ["a.npy"], [place], PLACED, tmp_path)
    files = "nifti/a_c1_std.nii.gz", "mrc/a_c1_std.mrc", "fits/a_c1_std.fits", "dicom/a_c1_std"
    for name in "tiff/a_std.tif", *files:
        found = li.read_images(tmp_path / name, spatial_dims=dims)
        assert_allclose(found.values[0], image[1:2] if name in files else image, atol=1e-5)
        if geometry:
            assert_allclose(found.places[0].geometry.in_unit("µm").spacing[1:], [0.2, 0.1], 1e-6)
        else:
            assert found.places[0].geometry is None
