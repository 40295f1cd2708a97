"""Files as people and their programs save them give the values that were saved."""

import time

import h5py
import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import io, sparse

import latentinv as li
from latentinv.data import files
from latentinv.data.arrays import read_array, read_batch
from latentinv.data.examples import source
from latentinv.data.formats import open_array

RNG = np.random.default_rng(0)
GREY, COLOUR = RNG.integers(0, 256, (5, 7), np.uint8), RNG.integers(0, 256, (5, 7, 3), np.uint8)
PLANES, DEEP = COLOUR.transpose(2, 0, 1), COLOUR.astype(np.uint16) * 251


def save_v73(path, **arrays):
    """As MATLAB's `save -v7.3` lays a file out."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in arrays.items():
            if sparse.issparse(values):
                group, values = file.create_group(name), values.tocsc()
                group.update(
                    data=values.data, ir=values.indices.astype("u8"), jc=values.indptr.astype("u8")
                )
                group.attrs["MATLAB_sparse"] = values.shape[0]
            elif np.iscomplexobj(values):
                file[name] = np.rec.fromarrays([values.real.T, values.imag.T], names="real,imag")
            else:
                file[name] = values.T
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file, Platform: PCWIN64".ljust(124) + b"\0\2IM")


def save_h5(path, values):
    with h5py.File(path, "w") as file:
        file["scan/images"], file["scan/gain"], file["title"] = values, 2.0, "text"


WRITERS = {
    "a.NPY": lambda path, values: np.save(path.open("wb"), values),
    "a.npz": lambda path, values: np.savez_compressed(path, x=values, gain=2),
    "é b.h5": save_h5,
    "v5.mat": lambda path, values: io.savemat(path, {"x": values, "note": "text", "gain": 2.0}),
    "v73.mat": lambda path, values: save_v73(path, x=values),
}


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(
    name=st.sampled_from(sorted(WRITERS)),
    dtype=st.sampled_from(["u1", ">u2", "<i2", ">i4", "i8", "f4", ">f8"]),
    shape=st.tuples(st.sampled_from([1, 3]), st.sampled_from([1, 5, 6]), st.sampled_from([7, 9])),
    last=st.booleans(),
    channels_last=st.booleans(),
    fortran=st.booleans(),
)
def test_examples_in_any_shape_type_and_layout(
    tmp_path_factory, name, dtype, shape, last, channels_last, fortran
):
    images = np.random.default_rng(0).integers(0, 120, (23, *shape)).astype(dtype)
    stored = images[:, 0] if shape[0] == 1 else images
    stored = (
        np.moveaxis(stored, 1, -1)
        if shape[0] == 3 and (channels_last or last or shape[1] == 1)
        else stored
    )
    if shape[:2] == (3, 1) and not last:
        stored = images
    stored = np.moveaxis(stored, 0, -1) if last else stored
    path = tmp_path_factory.mktemp("examples") / name
    WRITERS[name](path, np.asfortranarray(stored) if fortran else stored)
    read, picked = source(path, None, "last" if last else "first"), torch.tensor([7, 2, 22, 7])
    np.testing.assert_array_equal(read(torch.arange(23)), images)
    np.testing.assert_array_equal(read(picked), images[picked])
    np.testing.assert_array_equal(read_batch(path, None, [shape])[0], images)


def palette():
    return Image.fromarray(COLOUR).quantize(256)


def opaque(values):
    return np.dstack([values, np.full(values.shape[:2], np.iinfo(values.dtype).max, values.dtype)])


PICTURES = {
    "grey.PNG": (Image.fromarray(GREY).save, GREY),
    "grey as colour.png": (Image.fromarray(GREY).convert("RGB").save, GREY),
    "grey alpha.png": (Image.fromarray(GREY).convert("LA").save, GREY),
    "alpha.png": (Image.fromarray(opaque(COLOUR)).save, PLANES),
    "palette.png": (palette().save, np.moveaxis(np.array(palette().convert("RGB")), 2, 0)),
    "palette.tif": (palette().save, np.moveaxis(np.array(palette().convert("RGB")), 2, 0)),
    "bits.png": (Image.fromarray(GREY > 99).save, GREY > 99),
    "deep grey.png": (Image.fromarray(DEEP[..., 0]).save, DEEP[..., 0]),
    "deep.png": (
        lambda path: path.write_bytes(imagecodecs.png_encode(opaque(DEEP))),
        DEEP.transpose(2, 0, 1),
    ),
    "really jpeg.png": (
        lambda path: Image.new("L", (7, 5), 90).save(path, "JPEG"),
        np.full((5, 7), 90),
    ),
    "grey.gif": (Image.fromarray(GREY).save, GREY),
    "lzw.TIFF": (
        lambda path: Image.fromarray(opaque(COLOUR)).save(path, compression="tiff_lzw"),
        PLANES,
    ),
    "float.tif": (lambda path: tifffile.imwrite(path, GREY / -7, byteorder=">"), GREY / -7),
    "planar.tif": (
        lambda path: tifffile.imwrite(path, PLANES, photometric="rgb", planarconfig="separate"),
        PLANES,
    ),
    "white.tif": (lambda path: tifffile.imwrite(path, GREY, photometric="miniswhite"), GREY),
    "stack.tif": (
        lambda path: tifffile.imwrite(
            path, np.stack([GREY] * 5), imagej=True, metadata={"axes": "ZYX"}
        ),
        [GREY] * 5,
    ),
}


@pytest.mark.parametrize("name", PICTURES)
def test_pictures(tmp_path, name):
    write, expected = PICTURES[name]
    write(tmp_path / name)
    np.testing.assert_array_equal(read_array(tmp_path / name), expected)


TABLE = [[0.5, -2.25], [1e-3, 4], [7, 8.05]]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("0.5,-2.25\n1e-3,4\n7,8.05", "utf-8"),
        ("Scan 3, µm\r\n\r\na,b\r\n0.5, -2.25\r\n,\r\n1E-03,4\r\n7,8.05\r\n\r\n", "cp1252"),
        ("sep=;\na;b;\n0,5;−2,25;\n0,001;4;\n7;8,05;\n", "utf-8-sig"),
        ("a\tb\r\n0,5\t-2,25\r\n0,001\t4\r\n7\t8,05\r\n", "utf-16"),
        ('"a","b"\n"0,5","-2,25"\n"0,001","4"\n"7","8,05"\n', "utf-8"),
        ("# made by savetxt\n   5.0e-01  -2.25\n   .001   +4\n   7.  8.05\n", "ascii"),
        ("x,y,note\n0.5,-2.25,fine\n0.001,4,fine\n7,8.05,odd\n", "utf-8"),
        (",x,y\nfirst,0.5,-2.25\nsecond,0.001,4\nthird,7,8.05\n", "utf-8"),
    ],
)
def test_tables(tmp_path, text, encoding):
    (tmp_path / "a.CSV").write_bytes(text.encode(encoding))
    np.testing.assert_array_equal(read_array(tmp_path / "a.CSV"), TABLE)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,5\n2,05\n3,25", [1.5, 2.05, 3.25]),
        ("1,5\n2\n3,25", [1.5, 2, 3.25]),
        ("volt\n1,5\n2,5\n3,25", [1.5, 2.5, 3.25]),
        ("2024 run\n1.5\n-0\n3", [1.5, 0, 3]),
        ("-0,0.5,2", [0, 0.5, 2]),
        (",0\n0,.5\n1,.25\n2,2\n3,1", [0.5, 0.25, 2, 1]),
        ("0\n.5\n.25\n2\n1", [0.5, 0.25, 2, 1]),
    ],
)
def test_single_signals(tmp_path, text, expected):
    (tmp_path / "a.txt").write_text(text)
    assert read_batch(tmp_path / "a.txt", None, [(len(expected),)])[0].tolist() == [expected]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,5\n2,7\n3,25", "decimal comma"),
        ("1.5,2\n3,n/a\n4,5", "line 2: found 'n/a'"),
        ("file,std\na,n/a\nb,4.5", "line 2: found 'n/a'"),
        ("1.5,,2\n3,4,5\n4,5,6", "line 1: found ''"),
        ("1.5,2,3\n3,4,5\n4,5", "line 3: found '' in column C"),
        ("t,v\n0.1,5\n0.2,3\n0.3,4\n0.4,1\n0.5,9", "time axis"),
        ("a,b,c\nx 1.5,2,3\n3,4,5.5", "line 2: found 'x 1.5'"),
        ("a\n#DIV/0!\n3.5", "line 2: found '#DIV/0!'"),
        ("1.5,2\n3,oops", "line 2: found 'oops'"),
        ('"1,234"\n"987"\n"2,001"', "thousands"),
        ("only words", "no table"),
    ],
)
def test_broken_and_ambiguous_tables_are_explained(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(li.InputError, match=message):
        read_batch(tmp_path / "a.csv", None, [(5,)])


@pytest.mark.parametrize("text", ["# t,y\n0.1,5\n0.2,3", "t,y\ns,mV\n0.1,5\n0.2,3"])
def test_a_key_picks_a_column(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    assert (
        read_array(tmp_path / "a.csv", "y").tolist()
        == read_array(tmp_path / "a.csv", "2").tolist()
        == [[5], [3]]
    )


def test_flat_images_follow_the_order(tmp_path):
    np.savetxt(tmp_path / "x.csv", GREY.ravel("F"))
    np.testing.assert_array_equal(
        read_batch(tmp_path / "x.csv", None, [(1, 5, 7)], order="F")[0][0, 0], GREY
    )


def test_matlab_types_structs_and_sparse_matrices(tmp_path):
    matrix, waves = sparse.random(6, 9, 0.3, random_state=0), GREY + 1j * GREY[::-1]
    io.savemat(tmp_path / "a.mat", {"scan": {"y": waves, "inner": {"A": matrix}}, "b": GREY})
    save_v73(tmp_path / "b.mat", A=matrix, y=waves)
    sparse.save_npz(tmp_path / "c.npz", matrix)
    io.mmwrite(tmp_path / "d.mtx", matrix)
    for name, key in ("a.mat", "scan.inner.A"), ("b.mat", "A"), ("c.npz", None), ("d.mtx", None):
        np.testing.assert_allclose(read_array(tmp_path / name, key), matrix.toarray())
        assert sparse.issparse(open_array(tmp_path / name, key).read(sparse=True))
    for name, key in ("a.mat", "scan.y"), ("b.mat", "y"):
        found = read_batch(tmp_path / name, key, [(1, 5, 7, 2)])[0]
        np.testing.assert_array_equal(torch.view_as_complex(found)[0, 0], waves)
        with pytest.raises(li.InputError, match="choose one with key"):
            open_array(tmp_path / name)


def test_matlab_examples_may_lie_along_either_end(tmp_path, phantoms):
    images = phantoms.images("test")[:300].numpy()
    for number, own in enumerate([images, images[..., :9], images[:, :, 6:7].repeat(3, -1)]):
        for stored in own.squeeze(), np.moveaxis(own.squeeze(), 0, -1):
            io.savemat(tmp_path / f"{number}.mat", {"x": stored})
            np.testing.assert_array_equal(
                source(tmp_path / f"{number}.mat", None, None)(torch.arange(300)), own
            )
    io.savemat(tmp_path / "cube.mat", {"x": RNG.normal(size=(30, 30, 30))})
    np.save(tmp_path / "last.npy", np.moveaxis(images[:, 0], 0, -1))
    np.savetxt(tmp_path / "alike.csv", RNG.normal(size=64) + 0.01 * RNG.normal(size=(300, 64)))
    for name in "cube.mat", "last.npy", "alike.csv":
        with pytest.raises(li.InputError, match="batch_axis"):
            source(tmp_path / name, None, None)


@pytest.fixture
def folder(tmp_path):
    for number in range(40):
        (tmp_path / f"class {number % 2}").mkdir(exist_ok=True)
        image = Image.fromarray(GREY // 2 + number)
        (image.convert("RGB") if number % 3 else image).save(
            tmp_path / f"class {number % 2}/{number}.png"
        )
    for stray in ".DS_Store", "._0.png", "Thumbs.db", "README.txt", "labels.csv":
        (tmp_path / stray).write_text("x")
    return tmp_path


@pytest.mark.parametrize("streamed", [False, True])
def test_a_folder_splits_without_overlap(folder, monkeypatch, streamed):
    monkeypatch.setattr(files, "IN_MEMORY", 0 if streamed else 10**6)
    data = li.data.Files(folder)
    images = torch.cat([data.images(split)[:] for split in ("train", "validation", "test")])
    assert data.value_range == (0, 255)
    assert images.shape == (40, 1, 5, 7)
    assert sorted((images[:, 0, 0, 0] - int(GREY[0, 0] // 2)).tolist()) == list(range(40))


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (Image.fromarray(GREY[:1]).save, r"z.png has shape \(1, 1, 7\)|and z.png has"),
        (Image.fromarray(DEEP[..., 0]).save, "units differ"),
        (Image.new("RGBA", (7, 5)).save, "z.png has transparent"),
        (lambda path: path.write_bytes(imagecodecs.png_encode(GREY)[:60]), "z.png is cut short"),
    ],
)
def test_an_odd_file_in_a_folder_is_named(folder, write, message):
    write(folder / "z.png")
    with pytest.raises(li.InputError, match=message):
        li.data.Files(folder)


def test_a_file_of_another_size_is_named_where_one_size_is_needed(folder):
    for number in range(8):
        Image.fromarray(RNG.integers(256, size=(7, 5), dtype="u1")).save(folder / f"z{number}.png")
    with pytest.raises(li.InputError, match=r"z\d.png has shape \(1, 7, 5\).*model=denoising"):
        li.train(li.data.Files(folder).images("train"), 2)


@pytest.mark.parametrize("name", [*WRITERS, "a.tif"])
def test_a_truncated_file_is_named(tmp_path, name):
    WRITERS.get(name, tifffile.imwrite)(tmp_path / name, RNG.normal(size=(30, 9, 9)))
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: len(content) * 2 // 3])
    with pytest.raises(li.InputError, match=name):
        li.data.Files(tmp_path / name)


def test_sizes_are_refused_from_the_header(tmp_path):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("x", (10**4, 3000, 3000), "f4", chunks=True)
    start = time.monotonic()
    for read in li.data.Files, read_array:
        with pytest.raises(li.InputError, match=r"huge\.h5.*at most"):
            read(tmp_path / "huge.h5")
    assert time.monotonic() - start < 2


def test_streaming_trains_the_same_prior(tmp_path, phantoms, monkeypatch):
    np.savez(tmp_path / "x.npz", phantoms.images("train")[:200])
    priors = []
    for room in 10**9, 0:
        monkeypatch.setattr(files, "IN_MEMORY", room)
        images = li.data.Files(tmp_path / "x.npz").images("train")
        assert isinstance(images, torch.Tensor) == bool(room)
        priors.append(li.train(images, 2, max_epochs=3, residual_steps=4, progress=False))
    assert priors[0].report == priors[1].report
