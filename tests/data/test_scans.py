"""Raw CT scans, against the line integrals and the noise that they were made from."""

import h5py
import numpy as np
import pytest
import tifffile
import torch
from scipy import io

import latentinv as li

SIDE, VIEWS, CENTRE, GAIN, READ, OFFSET = 96, 60, -4.3, 2.5, 3.0, 100
DEGREES = np.arange(VIEWS) * 3.0


def line_integrals():
    """The chords of two discs, (angle, row, detector). The second row is half as dense."""
    turn, places = np.deg2rad(DEGREES)[:, None], np.arange(SIDE) - (SIDE - 1) / 2 - CENTRE
    chords = sum(
        2 * value * np.sqrt((size**2 - (places - x * np.cos(turn) - y * np.sin(turn)) ** 2).clip(0))
        for x, y, size, value in [(2, -1, 24, 0.03), (-8, 9, 6, 0.05)]
    )
    return np.stack([chords, chords / 2], 1)


def frames(photons=2000, flats=20, beam=1.0):
    generator = np.random.default_rng(0)
    response = generator.uniform(0.8, 1.2, (2, SIDE))

    def exposed(share):
        counts = GAIN * generator.poisson(photons * response * share) + OFFSET
        return generator.normal(counts, READ).round().astype(np.uint16)

    shares = beam * np.exp(-line_integrals()), np.ones((flats, 1, 1)), np.zeros((10, 1, 1))
    return [exposed(share) for share in shares]


def errors(scan):
    return (scan.y[:, 0].numpy() - line_integrals().swapaxes(0, 1)) / scan.std[:, 0].numpy()


@pytest.mark.parametrize("flats", [20, 1])
def test_the_stated_noise_is_that_of_the_line_integrals(flats):
    scan = li.read_scan(*frames(flats=flats), DEGREES)
    # The gain comes from some thousand values, and a flat frame's error is shared by all views.
    assert errors(scan).std() == pytest.approx(1, abs=0.12)
    assert scan.operator().centre == pytest.approx(CENTRE, abs=0.1)
    assert not any("beam differed" in note for note in scan.notes)


def test_few_photons_bias_neither_the_values_nor_their_weights():
    scan = li.read_scan(*frames(photons=150, flats=2000), DEGREES)
    inside = line_integrals().swapaxes(0, 1) > 0.6
    weights = 1 / scan.std[:, 0].numpy()[inside]
    # The error of this mean is 0.015. The plain logarithm gives 0.07, and its own counts -0.14.
    assert abs((errors(scan)[inside] * weights).sum() / weights.sum()) < 0.04


def test_a_fading_beam_is_corrected():
    scan = li.read_scan(*frames(beam=np.linspace(1, 0.8, VIEWS)[:, None, None]), DEGREES)
    assert errors(scan).std() < 1.15


def test_stripes_count_as_noise():
    counts, flat, dark = frames()
    drift = np.random.default_rng(1).normal(1, 0.05, (2, SIDE))
    scan = li.read_scan((counts - OFFSET) * drift + OFFSET, flat, dark, DEGREES)
    assert errors(scan).std() == pytest.approx(1, abs=0.25)


def test_broken_detectors_and_impossible_counts_are_not_measured():
    counts, flat, dark = frames()
    counts[..., 20] = flat[..., 20] = 0
    counts[..., 40], counts[:10, :, 50], counts[10:, :, 50] = 3000, dark[..., 50], OFFSET
    counts[7, 0, 60], counts[8, 1, 61] = OFFSET - 20, 65535
    scan = li.read_scan(counts, flat, dark, DEGREES)
    wanted = np.zeros((2, VIEWS, SIDE), bool)
    wanted[..., [20, 40, 50]] = wanted[0, 7, 60] = wanted[1, 8, 61] = True
    np.testing.assert_array_equal(scan.y[:, 0].isnan(), wanted)
    assert np.nanstd(errors(scan)) < 1.15
    assert "20, 40, 50" in " ".join(scan.notes)


def data_exchange(folder, counts, flat, dark, turned=False):
    with h5py.File(folder / "scan.h5", "w") as file:
        for name, values in {"data": counts, "data_white": flat, "data_dark": dark}.items():
            file[f"exchange/{name}"] = values.swapaxes(0, 1) if turned else values
        file["exchange/data"].attrs["axes"] = np.bytes_("y:theta:x" if turned else "theta:y:x")
        file["exchange/theta"] = np.deg2rad(DEGREES) if turned else DEGREES
        file["exchange/theta"].attrs["units"] = "radians" if turned else "degrees"
    return {"counts": folder / "scan.h5"}


def sinograms_in_radians(folder, *arrays):
    return data_exchange(folder, *arrays, turned=True)


def tiff_files(folder, counts, flat, dark):
    (folder / "views").mkdir()
    for number, view in enumerate(counts):
        tifffile.imwrite(folder / f"views/view_{number}.tif", view)
    for name, values in ("flat", flat), ("dark", dark):
        tifffile.imwrite(folder / f"{name}.tif", values, photometric="minisblack")
    np.savetxt(folder / "angles.csv", DEGREES, header="angle", comments="")
    names = {"counts": "views", "flat": "flat.tif", "dark": "dark.tif", "angles": "angles.csv"}
    return {key: folder / name for key, name in names.items()}


def matlab_keys(folder, counts, flat, dark):
    io.savemat(folder / "scan.mat", {"I": counts, "I0": flat, "D": dark, "theta": DEGREES})
    return {"counts": folder / "scan.mat", "key": "I", "flat": "I0", "dark": "D", "angles": "theta"}


@pytest.mark.parametrize("save", [data_exchange, sinograms_in_radians, tiff_files, matlab_keys])
def test_files_give_what_their_arrays_give(tmp_path, save):
    counts, flat, dark = frames()
    scan = li.read_scan(**save(tmp_path, counts, flat, dark), rows=[1], angle_step=6)
    wanted = li.read_scan(counts[::6, 1], flat[:, 1], dark[:, 1], DEGREES[::6])
    for name in "y", "std", "angles":
        torch.testing.assert_close(getattr(scan, name), getattr(wanted, name))


def test_a_number_serves_as_the_flat_field():
    counts = np.random.default_rng(0).poisson(1e4 * np.exp(-line_integrals()))
    assert errors(li.read_scan(counts, 1e4, angles=VIEWS)).std() == pytest.approx(1, abs=0.1)


MISTAKES = {
    "radians": lambda counts, flat, dark: (counts, flat, dark, np.deg2rad(DEGREES)),
    "swapped": lambda counts, flat, dark: (counts, dark, flat, DEGREES),
    "there are 59 angles": lambda counts, flat, dark: (counts, flat, dark, DEGREES[1:]),
    "rows come first": lambda counts, *rest: (counts.swapaxes(0, 1), *rest, DEGREES),
    "no angles": lambda counts, flat, dark: (counts, flat, dark),
    "need flat": lambda counts, flat, dark: (counts, None, dark, DEGREES),
    "95 detectors": lambda counts, flat, dark: (counts, flat[..., 1:], dark, DEGREES),
    "same exposure": lambda counts, flat, dark: (counts, flat / 5, dark, DEGREES),
    "corrected already": lambda counts, flat, dark: (counts / flat[0], flat, None, DEGREES),
    "no file": lambda counts, flat, dark: (counts, "flat.tif", dark, DEGREES),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_named(words):
    with pytest.raises(li.InputError, match=words):
        li.read_scan(*MISTAKES[words](*frames()))
