"""A file gives the values that it stores, or a refusal that names the cause and the remedy."""

import struct
import uuid

import h5py
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from scipy import io, sparse

import latentinv as li
from latentinv.app.factories import blur, matrix, subsampling
from latentinv.data.arrays import read_array, read_batch
from latentinv.data.examples import source

pytestmark = pytest.mark.filterwarnings("ignore:.*stored as RGB:DeprecationWarning")
FRAMES = np.random.default_rng(0).integers(0, 250, (30, 6, 7), np.uint8)
GREY, SHAPE = FRAMES[0], (1, 6, 7)
same = np.testing.assert_array_equal


def examples(path, batch_axis=None):
    found = source(path, None, batch_axis)
    return found(torch.arange(found.count))


def imagej_file(path, values, lines, **options):
    description = "\n".join(["ImageJ=1.54f", *lines, ""])
    tifffile.imwrite(path, values, description=description, metadata=None, **options)


def test_display_settings_leave_the_values_alone(tmp_path):
    path, mask, counts = tmp_path / "a.tif", GREY > 180, GREY.astype("u2") + 100
    tifffile.imwrite(path, mask)
    same(read_array(path), mask)
    imagej_file(path, counts, [], photometric="miniswhite")
    same(read_array(path), counts)
    table = np.tile(np.arange(255, -1, -1, dtype="u2") << 8, (3, 1))
    imagej_file(path, GREY, [], photometric="palette", colormap=table)
    same(read_array(path), GREY)


def test_a_linear_calibration_gives_the_true_values(tmp_path):
    path, units = tmp_path / "a.tif", GREY.astype(int) - 1000
    imagej_file(path, (units + 32768).astype("u2"), ["cf=0", "c0=-32768.0", "c1=1.0"])
    same(read_array(path), units)
    assert li.data.Files(path).value_range is None
    imagej_file(path, GREY, ["cf=0", "c0=2.0", "c1=0.5"])
    same(read_array(path), 2 + GREY / 2)


def test_other_calibrations_and_colour_models_are_refused_by_name(tmp_path):
    colour = FRAMES[:3].transpose(1, 2, 0)
    tifffile.imwrite(tmp_path / "YCbCr.tif", colour, photometric="ycbcr", subsampling=(1, 1))
    tifffile.imwrite(tmp_path / "CIELAB.tif", colour, photometric="cielab")
    for name in "CMYK.tif", "CMYK.jpg":
        Image.fromarray(colour).convert("CMYK").save(tmp_path / name)
    imagej_file(tmp_path / "calibration.tif", GREY, ["cf=1", "c0=0", "c1=1", "c2=2"])
    scale = '<GDALMetadata><Item name="SCALE" role="scale">0.1</Item></GDALMetadata>'
    tifffile.imwrite(tmp_path / "calibration.tiff", GREY, extratags=[(42112, "s", 0, scale)])
    with h5py.File(tmp_path / "calibration.h5", "w") as file:
        file.create_dataset("x", data=GREY).attrs["scale_factor"] = 0.1
    for path in tmp_path.iterdir():
        with pytest.raises(li.InputError, match=f"has .*{path.stem}"):
            read_array(path)
    tifffile.imwrite(path := tmp_path / "a.tif", np.full((16, 16, 3), 90, "u1"), compression="jpeg")
    same(read_array(path), np.full((16, 16), 90))


@pytest.mark.parametrize("orientation", [3, 6])
def test_no_container_applies_an_orientation_tag(tmp_path, orientation):
    image, exif = Image.fromarray(GREY), Image.Exif()
    exif[0x0112] = orientation
    image.save(tmp_path / "a.jpg", exif=exif, quality=100)
    image.save(
        tmp_path / "b.jpg", "MPO", exif=exif, quality=100, save_all=True, append_images=[image]
    )
    image.save(tmp_path / "c.png", exif=exif)
    tifffile.imwrite(tmp_path / "d.tif", GREY, extratags=[(0x0112, "H", 1, orientation)])
    for path in tmp_path.iterdir():
        np.testing.assert_allclose(read_array(path), GREY, atol=2)


def test_each_plane_of_an_ome_set_is_read_once(tmp_path):
    ids = [f"urn:uuid:{uuid.UUID(int=number)}" for number in range(5)]
    planes = "".join(
        f'<TiffData FirstT="{n}" IFD="0" PlaneCount="1"><UUID FileName="{n}.ome.tif">{own}</UUID>'
        "</TiffData>"
        for n, own in enumerate(ids)
    )
    for number, own in enumerate(ids):
        description = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="{own}"><Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYCZT" '
            'Type="uint8" SizeX="7" SizeY="6" SizeC="1" SizeZ="1" SizeT="5">'
            f'<Channel ID="Channel:0:0" SamplesPerPixel="1"/>{planes}</Pixels></Image></OME>'
        )
        path = tmp_path / f"{number}.ome.tif"
        tifffile.imwrite(path, FRAMES[number], description=description, metadata=None)
    same(tifffile.imread(path), FRAMES[:5])
    same(examples(tmp_path)[:, 0], FRAMES[:5])
    same(read_batch(tmp_path, None, [SHAPE])[0][:, 0], FRAMES[:5])


def test_a_plane_that_an_ome_file_lacks_is_not_made_up(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", FRAMES[:5], ome=True)
    path.write_bytes(path.read_bytes().replace(b'SizeC="5"', b'SizeC="6"'))
    with pytest.raises(li.InputError, match="lacks planes"):
        read_array(path)


@pytest.mark.parametrize("count", [3, 4, 30])
@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"ome": True}], ids=str)
def test_frames_are_frames_whatever_their_axis_is_called(tmp_path, count, options):
    tifffile.imwrite(path := tmp_path / "a.tif", FRAMES[:count], **options)
    same(read_batch(path, None, [SHAPE])[0][:, 0], FRAMES[:count])
    same(examples(path)[:, 0], FRAMES[:count])
    same(examples(tmp_path, "first")[:, 0], FRAMES[:count])
    if count < 5:
        same(read_batch(path, None, [(count, 6, 7)])[0][0], FRAMES[:count])
        same(examples(tmp_path, "none")[0], FRAMES[:count])
        with pytest.raises(li.InputError, match=r"batch_axis=first for frames.*batch_axis=none"):
            examples(tmp_path)


def test_volumes_do_not_pass_for_channels(tmp_path):
    volumes = FRAMES.reshape(5, 6, 6, 7)
    (tmp_path / "folder").mkdir()
    np.save(tmp_path / "folder/a.npy", volumes[0])
    np.save(tmp_path / "a.npy", volumes)
    tifffile.imwrite(tmp_path / "a.tif", volumes, imagej=True)
    for path in tmp_path.iterdir():
        with pytest.raises(li.InputError, match=r"axes \(6, 6, 7\).*one stack"):
            examples(path)


def kernel_of(path, key=None):
    return blur(SHAPE, None, str(path), "zero", key).kernel


@pytest.mark.parametrize(
    ("text", "key", "expected"),
    [
        ("0,1,2\n1,2,1\n2,4,2\n1,2,1", "A2", [[1, 2, 1], [2, 4, 2], [1, 2, 1]]),
        ("Title\n\n0;1\n3;2\n2;4", "A4", [[3, 2], [2, 4]]),
        ("1,2,3\n.5,.2,.1\n.3,.1,.2", "A1", [[1, 2, 3], [0.5, 0.2, 0.1], [0.3, 0.1, 0.2]]),
        ("0,3,2\n1,2,4\n2,1,1", "B1", [[3, 2], [2, 4], [1, 1]]),
        ("time,a,b\n0.3,3,2\n1.1,2,4", "B2", [[3, 2], [2, 4]]),
        ("a,time\n3,0.3\n2,1.1", "A2:A3", [[3], [2]]),
    ],
)
def test_a_doubtful_edge_is_refused_with_the_key_that_settles_it(tmp_path, text, key, expected):
    (path := tmp_path / "a.csv").write_text(text)
    with pytest.raises(li.InputError, match=f"key={key} for {len(expected)} rows"):
        kernel_of(path)
    same(kernel_of(path, key), expected)


def test_the_expected_shape_settles_a_doubtful_edge(tmp_path):
    (path := tmp_path / "a.csv").write_text("1,2,3\n.5,.25,2\n4,1,2")
    rows = [[1, 2, 3], [0.5, 0.25, 2], [4, 1, 2]]
    same(read_batch(path, None, [(1, 3, 3)])[0][0, 0], rows)
    same(read_batch(path, None, [(1, 2, 3)])[0][0, 0], rows[1:])
    path.write_text("0,3,2\n1,2,4\n2,1,1")
    same(matrix((1, 1, 2), str(path), None).matrix, [[3, 2], [2, 4], [1, 1]])
    same(matrix((1, 1, 3), str(path), None).matrix[:, 0], [0, 1, 2])
    path.write_text(",0,1,2\n0,1,2,1\n1,2,4,2")
    same(kernel_of(path), [[1, 2, 1], [2, 4, 2]])


@pytest.mark.parametrize("delimiter", ",;\t")
def test_blank_cells_keep_their_places(tmp_path, delimiter):
    (path := tmp_path / "a.csv").write_text("1,,,\n,1,,\n,,1,\n,,,1".replace(",", delimiter))
    with pytest.raises(li.InputError, match="fill every cell"):
        kernel_of(path)


@pytest.mark.parametrize("times", [[0.1, 0.2, 0.3], [0.1, 0.15, 0.4, 0.9, 2.0]])
def test_times_are_not_a_measurement(tmp_path, times):
    values = [5, 3, 4, 1, 9][: len(times)]
    np.savetxt(path := tmp_path / "a.txt", np.c_[times, values])
    with pytest.raises(li.InputError, match=r"time axis.*key=B1"):
        read_batch(path, None, [(len(times),)])
    same(read_batch(path, "B1", [(len(times),)])[0], [values])


def fill(folder, *names):
    for name in names:
        (path := folder / name).parent.mkdir(exist_ok=True)
        if path.suffix in (".txt", ".dcm"):
            np.savetxt(path, GREY)
        elif path.suffix == ".npy":
            np.save(path, GREY)
        else:
            Image.fromarray(GREY).save(path)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("a.txt b.txt a.png b.png", "mixes files like a.png and a.txt"),
        ("all.npy a.png b.png c.png", "a.png and all.npy"),
        ("all.txt a.png b.png c.png", "a.png and all.txt"),
        ("a.tif a_preview.png", "a.tif and a_preview.png"),
        ("a.png b.png c.png d.dcm", "d.dcm"),
        ("a.npy day2/b.npy", "b.npy in a subfolder"),
    ],
)
def test_no_file_is_dropped_without_a_word(tmp_path, names, message):
    fill(tmp_path, *names.split())
    with pytest.raises(li.InputError, match=message):
        read_batch(tmp_path, None, [SHAPE])


def test_every_picture_in_a_folder_is_read(tmp_path, capsys):
    names = ["__a.png", "b.gif", "c.jfif", "d.png"]
    fill(folder := tmp_path / "pictures", *names, ".hidden.npy")
    (folder / "labels.csv").write_text("file,label\nd.png,1")
    assert read_batch(folder, None, [SHAPE])[1] == names
    assert "labels.csv" in capsys.readouterr().err
    fill(tmp_path / "elsewhere", "e.png")
    (folder / "linked").symlink_to(tmp_path / "elsewhere")
    (folder / "loop").symlink_to(folder)
    assert len(examples(folder)) == 5


@pytest.mark.parametrize("name", ["mask.jpg", "mask.png"])
def test_a_jpeg_mask_is_the_same_named_and_in_a_folder(tmp_path, name):
    Image.fromarray(np.uint8(255) * (GREY > 180)).save(tmp_path / name, "JPEG", quality=90)
    for path in tmp_path, tmp_path / name:
        kept = subsampling(SHAPE, 0.2, str(path), 0)(GREY[None])
        same(kept[0], GREY[GREY > 180])


def test_a_large_grey_picture_in_three_channels_is_grey_in_a_folder_too(tmp_path):
    Image.new("RGB", (260, 260), (9, 9, 9)).save(tmp_path / "a.png")
    assert examples(tmp_path).shape == examples(tmp_path / "a.png").shape == (1, 1, 260, 260)


def test_hdf5_links_are_followed(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["raw/x"] = GREY
        file.update(hard=file["raw/x"], soft=h5py.SoftLink("/raw/x"), loop=h5py.SoftLink("/"))
    with h5py.File(tmp_path / "master.h5", "w") as file:
        file.update(dark=0 * GREY, outer=h5py.ExternalLink("data.h5", "/raw"))
    for key in None, "hard", "soft", "/raw/x":
        same(read_array(tmp_path / "data.h5", key), GREY)
    same(read_array(tmp_path / "master.h5", "outer/x"), GREY)
    with pytest.raises(li.InputError, match=r"dark .*outer/x .*key"):
        read_array(tmp_path / "master.h5")
    (tmp_path / "data.h5").unlink()
    with pytest.raises(li.InputError, match="outer leads nowhere"):
        read_array(tmp_path / "master.h5")


def matlab_element(kind, content):
    return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)


def test_a_matlab_string_beside_the_array_is_passed_over(tmp_path):
    def array(flags, *parts):
        return matlab_element(14, matlab_element(6, struct.pack("<II", flags, 0)) + b"".join(parts))

    def numbers(flags, kind, values):
        sides = matlab_element(5, struct.pack("<ii", len(values), 1))
        return array(flags, sides, matlab_element(1, b""), matlab_element(kind, values.tobytes()))

    io.savemat(path := tmp_path / "a.mat", {"x": GREY})
    texts = (matlab_element(1, text) for text in (b"note", b"MCOS", b"string"))
    # The object refers to a nameless array of bytes at the file's end.
    with path.open("ab") as file:
        file.write(array(17, *texts, numbers(13, 6, np.ones(6, "<u4"))))
        file.write(numbers(9, 2, np.ones(16, "u1")))
    same(io.loadmat(path)["x"], GREY)
    same(read_array(path), GREY)


def test_empty_arrays_objects_and_complex_sparse_matrices_of_version_7_3(tmp_path):
    waves = sparse.csc_array(np.where(GREY > 180, GREY + 1j, 0))
    with h5py.File(path := tmp_path / "a.mat", "w", userblock_size=512) as file:
        group = file.create_group("A")
        data = np.rec.fromarrays([waves.data.real, waves.data.imag], names="real,imag")
        group.update(data=data, ir=waves.indices.astype("u8"), jc=waves.indptr.astype("u8"))
        group.attrs["MATLAB_sparse"] = 6
        file.create_dataset("none", data=np.zeros(2, "u8")).attrs["MATLAB_empty"] = 1
        date = file.create_dataset("date", data=np.ones((1, 6), "u4"))
        date.attrs["MATLAB_class"] = np.bytes_("datetime")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    found = read_batch(path, None, [(*SHAPE, 2)])[0]
    same(torch.view_as_complex(found)[0, 0], waves.toarray())
    with pytest.raises(li.InputError, match="empty array"):
        read_array(path, "none")


@pytest.mark.parametrize("suffix", [".npy", ".mat", ".h5", ".png", ".tif"])
def test_a_file_of_another_format_is_not_called_cut_short(tmp_path, suffix):
    (path := tmp_path / f"a{suffix}").write_text("Some words. " * 100)
    with pytest.raises(li.InputError, match="cannot be read as"):
        read_array(path)


def test_a_stack_that_lost_its_last_pages_is_cut_short(tmp_path):
    first, *rest = map(Image.fromarray, FRAMES)
    first.save(path := tmp_path / "a.tif", save_all=True, append_images=rest)
    with tifffile.TiffFile(path) as file:
        end = file.pages[20].offset
    path.write_bytes(path.read_bytes()[:end])
    with pytest.raises(li.InputError, match="cut short"):
        read_array(path)
