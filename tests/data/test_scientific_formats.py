"""NIfTI, MRC, FITS and microscopes' TIFF files, and blocks of any file's slices."""

import h5py
import mrcfile
import nibabel
import numpy as np
import pytest
import tifffile
import torch
from astropy.io import fits
from numpy.testing import assert_allclose, assert_array_equal

import latentinv as li
from latentinv.app import factories
from latentinv.app.pairing import paired
from latentinv.data import formats
from latentinv.data.arrays import read_batch
from latentinv.data.files import all_images
from latentinv.data.formats import open_array

# (time, depth, height, width)
SERIES = np.random.default_rng(0).integers(1, 100, (2, 6, 5, 7)).astype(np.int16)
VOLUME, PAGES = SERIES[0], SERIES.reshape(12, 1, 5, 7)
AFFINE = np.array([[0, -2, 0, 10], [1.5, 0, 0, 20], [0, 0, 3, 30], [0, 0, 0, 1]])


def write(path, values):
    if ".nii" in path.name:
        nibabel.save(nibabel.Nifti1Image(values.T, AFFINE), path)
    elif ".fits" in path.name:
        fits.writeto(path, values)
    else:
        mrcfile.write(path, values)
    return path


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".mrc", ".map.gz", ".fits", ".fits.gz"])
def test_every_role(tmp_path, suffix):
    path = write(tmp_path / f"a{suffix}", SERIES)
    assert open_array(path).depth == 6
    assert_array_equal(all_images(path, None), PAGES)
    assert_array_equal(read_batch(path, "4:", [(1, 5, 7)])[0], PAGES[[4, 5, 10, 11]])
    assert_array_equal(li.read_images(path, spatial_dims=3).values[:, 0], SERIES)
    assert paired([path.name, f"b{suffix}"], ["b.npy", "a.npy", "c.npy"], "x").tolist() == [1, 0]
    plane = str(write(tmp_path / f"b{suffix}", VOLUME[0] % 2))
    impulse = np.pad([[[[1.0]]]], [(0, 0), (0, 0), (2, 2), (3, 3)])
    blurred = factories.blur((1, 5, 7), None, plane, "zero", normalise=False)
    assert_allclose(blurred(torch.tensor(impulse))[0, 0], VOLUME[0] % 2, atol=1e-5)
    assert factories.subsampling((1, 5, 7), 1, plane, 0).output_shape[-1] == (VOLUME[0] % 2).sum()


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".mrc", ".map.gz", ".fits", ".fits.gz"])
@pytest.mark.parametrize("share", [0, 0.02, 0.6])
def test_damage_gives_one_line(tmp_path, suffix, share):
    path = write(tmp_path / f"a{suffix}", np.tile(SERIES, (1, 1, 4, 4)))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(li.InputError, match=path.name) as refusal:
        open_array(path).read()
    assert "\n" not in str(refusal.value)


def test_nifti_is_scaled_and_placed(tmp_path):
    image = nibabel.Nifti1Image(VOLUME.T.astype(">i2"), AFFINE)
    image.header.set_slope_inter(0.5, -3)
    image.header.set_xyzt_units("micron")
    nibabel.save(image, tmp_path / "a.nii")
    stored = open_array(tmp_path / "a.nii")
    assert_array_equal(stored.read()[:, 0], 0.5 * VOLUME - 3)
    assert (stored.geometry.spacing, stored.geometry.unit) == (pytest.approx((3, 2, 1.5)), "µm")
    assert_allclose(np.array(stored.geometry.affine) @ [4, 2, 3, 1], AFFINE @ [3, 2, 4, 1])


def test_mrc_axes_come_as_z_y_x(tmp_path):
    # Sections run along y, rows along x, and columns along z.
    with mrcfile.new(tmp_path / "a.map", VOLUME.transpose(1, 2, 0)) as file:
        header = file.header
        header.maps, header.mapr, header.mapc, header.nxstart = 2, 1, 3, -2
        header.mx, header.my, header.mz, header.cella = 7, 5, 6, (7, 10, 18)
    stored = open_array(tmp_path / "a.map")
    assert_array_equal(stored.read()[:, 0], VOLUME)
    assert (stored.geometry.spacing, stored.geometry.unit) == ((3, 2, 1), "Å")
    assert_allclose(np.array(stored.geometry.affine) @ [2, 1, 5, 1], [5, 2, 0, 1])


def test_an_mrc_stack_is_no_volume_and_imods_bytes_are_unsigned(tmp_path):
    path = write(tmp_path / "a.mrcs", (VOLUME + 100).astype(np.uint8).view(np.int8))
    assert open_array(path).depth is None
    assert open_array(path).read().min() < 0
    path.write_bytes(path.read_bytes()[:152] + b"IMOD" + path.read_bytes()[156:])
    assert_array_equal(open_array(path).read()[:, 0], VOLUME + 100)


@pytest.mark.parametrize(("scale", "zero"), [(1, 0), (1, 32768), (0.5, 3)])
def test_fits_is_scaled_and_blank_is_nan(tmp_path, scale, zero):
    image = fits.PrimaryHDU(VOLUME[0])
    image.header.update(BSCALE=scale, BZERO=zero, BLANK=int(VOLUME[0, 0, 0]))
    image.writeto(tmp_path / "a.fits")
    expected = np.where(VOLUME[0] == VOLUME[0, 0, 0], np.nan, float(scale) * VOLUME[0] + zero)
    assert_array_equal(open_array(tmp_path / "a.fits").read()[0, 0], expected)


def test_fits_extensions(tmp_path):
    counts = VOLUME.astype(np.uint16) + 40000
    parts = fits.ImageHDU(VOLUME[0], name="SCI"), fits.CompImageHDU(counts, name="RAW")
    fits.HDUList([fits.PrimaryHDU(), *parts]).writeto(path := tmp_path / "a.fits.fz")
    with pytest.raises(li.InputError, match=r"SCI \(5, 7\), RAW \(6, 5, 7\); choose one with key"):
        open_array(path)
    assert_array_equal(open_array(path, "sci").read()[0, 0], VOLUME[0])
    assert_array_equal(open_array(path, "2[1:3]").read()[:, 0], counts[1:3])


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "find_spec", lambda _: None)
    with pytest.raises(li.InputError, match=r"latentinv\[fits\]"):
        open_array(write(tmp_path / "a.fits", VOLUME))


@pytest.mark.parametrize("axes", ["TZCYX", "ZTCYX", "CZTYX"])
def test_ome_axes_in_any_order(tmp_path, axes):
    values = np.stack([SERIES, SERIES + 1, SERIES + 2], 2)
    sizes = {"PhysicalSizeX": 0.1, "PhysicalSizeY": 0.2}
    sizes |= {"PhysicalSizeZ": 300, "PhysicalSizeZUnit": "nm"}
    saved = values.transpose(["TZCYX".index(axis) for axis in axes])
    path = tmp_path / "a.ome.tif"
    tifffile.imwrite(path, saved, photometric="minisblack", metadata={"axes": axes} | sizes)
    volumes = li.read_images(path, spatial_dims=3)
    assert_array_equal(volumes.values, values.swapaxes(1, 2))
    assert volumes.places[1].geometry.spacing == pytest.approx((0.3, 0.2, 0.1))


@pytest.mark.parametrize(("axes", "depth", "step"), [("ZYX", 6, 0.3), ("TYX", None, None)])
def test_imagej_slices_are_a_volume_and_frames_are_not(tmp_path, axes, depth, step):
    metadata = {"axes": axes, "unit": "micron", "spacing": 0.3}
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, VOLUME.astype("u2"), imagej=True, resolution=(10, 5), metadata=metadata)
    stored = open_array(path)
    assert (stored.depth, stored.geometry.spacing) == (depth, (step, 0.2, 0.1))


def test_a_screens_resolution_is_no_pixel_size(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", VOLUME[0], resolution=(72, 72), resolutionunit="INCH")
    assert open_array(tmp_path / "a.tif").geometry is None


@pytest.mark.parametrize(
    ("block", "planes"), [("2:4", [2, 3]), (":2+-1:", [0, 1, 5]), ("::3", [0, 3]), ("5:6", [5])]
)
def test_blocks_of_slices(tmp_path, block, planes):
    np.savez(tmp_path / "a.npz", images=VOLUME, other=VOLUME + 1)
    tifffile.imwrite(tmp_path / "a.tif", VOLUME.astype("u2"), imagej=True)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["images"] = VOLUME
    for name, key in ("a.npz", f"images[{block}]"), ("a.tif", block), ("a.h5", block):
        values, names = read_batch(tmp_path / name, key, [(1, 5, 7)])
        assert_array_equal(values[:, 0], VOLUME[planes])
        assert names == [f"{name}[{n}]" for n in planes]
        assert_array_equal(all_images(tmp_path / name, key)[:, 0], VOLUME[planes])


@pytest.mark.parametrize("block", ["2:7", "4:2", "6:"])
def test_a_block_past_the_end_is_refused(tmp_path, block):
    np.save(tmp_path / "a.npy", VOLUME)
    with pytest.raises(li.InputError, match="has 6 slices"):
        open_array(tmp_path / "a.npy", block)


def test_two_blocks_of_one_file_are_the_examples_and_the_test_images(tmp_path):
    images = np.random.default_rng(0).random((40, 5, 7), np.float32)
    np.save(tmp_path / "a.npy", images)
    files = li.data.Files(tmp_path / "a.npy", key=":30", test_key="34:")
    assert_array_equal(files.images("test")[:, 0], images[34:])
    used = np.concatenate([files.images(split)[:, 0, 0, 0] for split in ("train", "validation")])
    assert_array_equal(np.sort(used), np.sort(images[:30, 0, 0]))
