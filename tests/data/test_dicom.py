"""DICOM files and series give their true values, in slice order, and where they lie."""

import imagecodecs
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate
from pydicom.fileset import FileSet
from series import DETAILS, ct_slice, position, save, write_series

import latentinv as li
from latentinv.app.pairing import paired
from latentinv.data.arrays import read_batch
from latentinv.data.examples import source
from latentinv.data.files import all_images
from latentinv.data.formats import open_array

STORED = np.random.default_rng(0).integers(0, 900, (12, 5, 7))
UNITS = 2.0 * STORED[:, None] - 1000


@pytest.mark.parametrize("name", ["IM{}", "{}.dcm", "QUIXOTE.CT.{}.IMA", "1.2.3.{}", "a/b/{}"])
def test_a_series_is_rescaled_and_ordered_by_position(tmp_path, name):
    write_series(tmp_path, STORED, name=name)
    values, names = read_batch(tmp_path, None, [(1, 5, 7)])
    assert_array_equal(values, UNITS)
    assert names == [f"series2[{n}]" for n in range(12)]
    assert_array_equal(all_images(tmp_path, None), UNITS)


def test_a_tilted_series_is_a_sheared_volume(tmp_path):
    write_series(tmp_path, STORED)
    stored = open_array(tmp_path)
    assert stored.depth == 12
    assert_allclose(stored.geometry.spacing, [2.5 * 0.8, 0.5, 0.75])
    point = np.array(stored.geometry.affine) @ [4, 2, 3, 1]
    assert_allclose(point[:3], position(10, 2, 3) * [-1, -1, 1])


def test_uneven_slices_are_no_volume_but_an_even_block_is(tmp_path):
    write_series(tmp_path, STORED[:6], [0, 2, 4, 5, 10, 15])
    assert open_array(tmp_path).geometry.spacing[0] is None
    with pytest.raises(li.InputError, match=r"unevenly spaced.*key=0:3"):
        li.read_images(tmp_path, spatial_dims=3)
    block = li.read_images(tmp_path, "3:", spatial_dims=3)
    assert_array_equal(block.values[0, 0], UNITS[3:6, 0])
    assert block.places[0].geometry.spacing[0] == pytest.approx(4)


def test_repeated_positions_are_one_volume_after_another(tmp_path):
    write_series(tmp_path, STORED[3:6], name="a{}", EchoNumbers=2)
    write_series(tmp_path, STORED[:3], name="b{}", EchoNumbers=1)
    assert open_array(tmp_path).depth == 3
    assert_array_equal(open_array(tmp_path).read(), UNITS[:6])
    assert_array_equal(open_array(tmp_path, "1:").read(), UNITS[[1, 2, 4, 5]])


def item(**fields):
    (made := Dataset()).update(fields)
    return [made]


def test_each_frame_of_an_enhanced_file_has_its_own_position_and_scale(tmp_path):
    file = ct_slice(STORED[:3])
    del file.ImagePositionPatient, file.RescaleSlope, file.PixelSpacing
    file.SharedFunctionalGroupsSequence = item(PixelMeasuresSequence=item(PixelSpacing=[2, 3]))
    file.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=item(ImagePositionPatient=[0, 0, height]),
            PixelValueTransformationSequence=item(RescaleSlope=slope, RescaleIntercept=1),
        )[0]
        for height, slope in [(5, 1), (10, 2), (0, 3)]
    ]
    stored = open_array(save(file, tmp_path / "a"))
    assert_array_equal(stored.read()[:, 0], [3 * STORED[2] + 1, STORED[0] + 1, 2 * STORED[1] + 1])
    assert_allclose(stored.geometry.spacing, [4, 2, 3])


@pytest.mark.parametrize(
    ("padding", "stated"), [(-250, -250), (-250, 65286), (-250, 0), (500, 500)]
)
def test_padding_is_air(tmp_path, padding, stated):
    stored, outside = STORED[0].copy(), np.ones((5, 7), bool)
    outside[1:-1, 1:-1], stored[2, 3] = False, 500
    file = ct_slice(np.where(outside, padding, stored))
    if stated:
        file.add_new("PixelPaddingValue", "SS" if stated < 2**15 else "US", stated)
    values = open_array(save(file, tmp_path / "a.dcm")).read()[0, 0]
    assert_array_equal(values, np.where(outside, -1000, 2 * stored - 1000))


def compressed(syntax, encode):
    file = ct_slice(STORED[0], PixelData=encapsulate([encode(STORED[0].astype(np.uint16))]))
    file["PixelData"].VR, file.file_meta.TransferSyntaxUID = "OB", syntax
    file.PixelRepresentation = 0
    return file


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEGLosslessSV1, lambda own: imagecodecs.ljpeg_encode(own, bitspersample=16)),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (uid.JPEG2000Lossless, lambda own: imagecodecs.jpeg2k_encode(own, codecformat="J2K")),
    ],
)
def test_compressed_files(tmp_path, syntax, encode):
    path = save(compressed(syntax, encode), tmp_path / "a.dcm")
    assert_array_equal(open_array(path).read(), UNITS[:1])


def test_a_compression_that_is_not_decoded_is_named(tmp_path):
    path = save(compressed(uid.MPEG4HP41, bytes), tmp_path / "a.dcm")
    with pytest.raises(li.InputError, match=r"MPEG-4.*export it uncompressed"):
        open_array(path)


def test_a_file_without_a_preamble(tmp_path):
    file = ct_slice(STORED[0])
    del file.file_meta
    file.save_as(tmp_path / "a.dcm", implicit_vr=True)
    assert_array_equal(open_array(tmp_path / "a.dcm").read(), UNITS[:1])


def test_several_series_need_a_key_but_a_localiser_does_not(tmp_path):
    write_series(tmp_path, STORED[:4])
    scout = {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"], "SeriesInstanceUID": "1.1"}
    save(ct_slice(STORED[0].T, SeriesNumber=1, **scout), tmp_path / "scout")
    assert_array_equal(open_array(tmp_path).read(), UNITS[:4])
    write_series(tmp_path, STORED[4:], name="b{}", SeriesNumber=5, SeriesInstanceUID="1.5")
    with pytest.raises(li.InputError, match=r"2 \(4 CT of 5 x 7\), 5 \(8 CT.*key=2"):
        read_batch(tmp_path, None, [(1, 5, 7)])
    assert_array_equal(read_batch(tmp_path, "5[2:4]", [(1, 5, 7)])[0], UNITS[6:8])


def test_a_disc_with_a_dicomdir(tmp_path):
    disc = FileSet()
    for n in 2, 0, 1:
        disc.add(ct_slice(STORED[n], n, InstanceNumber=9 - n, StudyTime="10", StudyID="1"))
    disc.write(tmp_path)
    (tmp_path / "viewer.exe").write_bytes(b"MZ")
    for path in tmp_path, tmp_path / "DICOMDIR":
        assert_array_equal(read_batch(path, None, [(1, 5, 7)])[0], UNITS[:3])


def test_examples_may_be_many_series_or_lone_images_of_any_size(tmp_path):
    write_series(tmp_path / "a", STORED[:4])
    write_series(tmp_path / "b", STORED[4:], SeriesInstanceUID="1.5")
    assert_array_equal(all_images(tmp_path, None), UNITS)
    assert_array_equal(source(tmp_path, None, None)(torch.tensor([9, 1, 5])), UNITS[[9, 1, 5]])
    for n in 1, 2:
        save(ct_slice(STORED[n, n:], SeriesInstanceUID=f"1.{n}"), tmp_path / "c" / f"{n}.dcm")
    assert [own.shape for own in all_images(tmp_path / "c", None)] == [(1, 4, 7), (1, 3, 7)]


def test_slices_pair_with_files_of_their_names_and_otherwise_in_order(tmp_path):
    numbers = write_series(tmp_path, STORED[:5])
    names = read_batch(tmp_path, None, [(1, 5, 7)])[1]
    assert paired(names, [f"IM{n}_gt.npy" for n in range(5)], "truths").tolist() == numbers
    assert paired(names, [f"all.npy[{n}]" for n in range(5)], "truths").tolist() == [*range(5)]


@pytest.mark.parametrize("kept", [0, 100, 140, 400, 700, -20])
def test_a_damaged_slice_is_never_dropped_and_its_patient_never_named(tmp_path, kept):
    write_series(tmp_path, STORED[:3], name="Quixote{}.dcm")
    (path := tmp_path / "Quixote1.dcm").write_bytes(path.read_bytes()[:kept])
    with pytest.raises(li.InputError, match=f"file of {path.stat().st_size} bytes") as refusal:
        read_batch(tmp_path, None, [(1, 5, 7)])
    assert not any(own in str(refusal.value) for own in [*DETAILS, "\n"])
