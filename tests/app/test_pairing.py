"""True images, masks and noise levels go with the measurements that they are named after."""

import numpy as np
import pytest
import torch

import latentinv as li
from latentinv.app.factories import diagonal_noise, subsampling
from latentinv.app.observations import read_observations
from latentinv.app.schema import Measured

SHAPE = (1, 2, 3)
# Each pair of names sorts differently on its two sides.
NAMES = [
    ("cell cell2", "cell_gt cell2_gt"),
    ("cell cell2", "cellGT cell2GT"),
    ("noisy_s25_9 noisy_s25_10", "clean-009 clean-010"),
    ("B a", "b_mask a_mask"),
]


def folder_of(path, names, arrays):
    path.mkdir()
    for name, values in zip(names.split(), arrays, strict=True):
        np.save(path / f"{name}.npy", values)
    return str(path)


def observed(path, operator, truth=None):
    unset = dict.fromkeys(["key", "truth_key", "batch_axis", "count", "default_level"])
    return read_observations(Measured(path=path, truth_path=truth, **unset), operator, False)


@pytest.mark.parametrize(("measured", "others"), NAMES)
def test_true_images_pair_by_name(tmp_path, measured, others):
    images = np.arange(12.0).reshape(2, 2, 3)
    y, x = folder_of(tmp_path / "y", measured, images), folder_of(tmp_path / "x", others, images)
    found = observed(y, li.operators.Identity(SHAPE), x)
    assert torch.equal(found.truth, found.y)


@pytest.mark.parametrize(("measured", "others"), NAMES)
def test_masks_pair_by_name(tmp_path, measured, others):
    masks = np.array([[[1, 1, 0], [0, 0, 0]], [[0, 0, 1], [1, 1, 0]]])
    selection = subsampling(SHAPE, 0.2, folder_of(tmp_path / "masks", others, masks), 0)
    operator = li.operators.compose(li.operators.Identity(SHAPE), selection)
    found = observed(folder_of(tmp_path / "y", measured, 7.0 * masks), operator)
    assert torch.equal(found.y.nan_to_num(0), operator(torch.full((2, *SHAPE), 7.0).double()))
    assert found.y.nansum() == 35


@pytest.mark.parametrize("others", ["x2 x3", "left right", "x1 x01"])
def test_names_that_do_not_match_are_refused(tmp_path, others):
    images = np.ones((2, 2, 3))
    y, x = folder_of(tmp_path / "y", "y1 y2", images), folder_of(tmp_path / "x", others, images)
    with pytest.raises(li.InputError, match=r"named after the measurement y1\.npy"):
        observed(y, li.operators.Identity(SHAPE), x)


@pytest.mark.parametrize(
    "table",
    [
        "file,std\ny2.npy,0.2\ny10.npy,0.1",
        "y2;0,2\nother;0,5\ny10;0,1",
        "std,name\n0.2,2\n0.1,10",
        ",file,std\n0,scans/y2.npy,0.2\n1,scans/y10.npy,0.1",
    ],
)
def test_a_table_of_noise_levels_pairs_by_name(tmp_path, table):
    (path := tmp_path / "levels.csv").write_text(table)
    noise = diagonal_noise(SHAPE, 2, None, None, str(path), None, names=["y10.npy", "y2.npy"])
    assert noise.root.flatten().tolist() == [0.1, 0.2]
    with pytest.raises(li.InputError, match=r"noise levels in .*levels\.csv"):
        diagonal_noise(SHAPE, 2, None, None, str(path), None, names=["y2.npy", "y3.npy"])
