"""Copies and near copies of an image stay in one split."""

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from torch import nn

import latentinv as li
from latentinv.arrays.tensors import stream
from latentinv.priors.networks import Linear

pytestmark = pytest.mark.filterwarnings("ignore:.* left out")
SPLITS = ("train", "validation", "test")
QUICK = {"model": "linear", "max_epochs": 1, "residual_steps": 1, "progress": False}
SCENES = li.data.Phantoms(size=16, count=200).images("train")


def frames(scenes, repeats, noise):
    """Shuffled frames, and the scene that each shows."""
    scene = torch.arange(scenes).repeat(repeats)[torch.randperm(scenes * repeats)]
    return SCENES[scene] + noise * torch.randn(len(scene), 1, 16, 16), scene


def volume(slices, seed=0):
    values = np.random.default_rng(seed).normal(size=(slices, 1, 16, 16))
    return torch.tensor(gaussian_filter(values, (2, 0, 1, 1))).float()


def places(some, images):
    """Where each of `some` lies among the images."""
    return torch.cdist(some.flatten(1).double(), images.flatten(1).double()).argmin(1)


def split_places(images, folder, **options):
    np.save(folder / "images.npy", images)
    files = li.data.Files(folder / "images.npy", **options)
    return [places(files.images(name), images) for name in SPLITS]


@pytest.mark.parametrize(
    ("scenes", "repeats", "noise"), [(150, 4, 0), (150, 4, 0.03), (150, 2, 0.03), (12, 30, 0.05)]
)
def test_frames_of_one_scene_stay_in_one_split(tmp_path, scenes, repeats, noise):
    images, scene = frames(scenes, repeats, noise)
    parts = split_places(images, tmp_path)
    shown = [set(scene[part].tolist()) for part in parts]
    assert all(shown)
    assert sum(map(len, shown)) == scenes
    assert sum(map(len, parts)) == len(images)
    assert len(scene[parts[2][:8]].unique()) == min(8, len(shown[2]))


def test_copies_are_found_among_more_images_than_are_compared_in_pairs(tmp_path):
    images = torch.rand(2500, 1, 4, 4).repeat(2, 1, 1, 1) + 0.005 * torch.randn(5000, 1, 4, 4)
    shown = [set((part % 2500).tolist()) for part in split_places(images, tmp_path)]
    assert sum(map(len, shown)) == 2500


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_volume_is_cut_into_stretches_with_gaps_between(tmp_path, shuffled):
    depth = torch.randperm(150) if shuffled else torch.arange(150)
    with pytest.warns(UserWarning, match="left out"):
        train, validation, test = (depth[p] for p in split_places(volume(150)[depth], tmp_path))
    assert len(train) > 110
    assert min(len(validation), len(test)) >= 7
    for one, other in (train, validation), (train, test), (validation, test):
        assert (one[:, None] - other).abs().min() > 2


def test_each_of_several_volumes_stays_whole(tmp_path):
    parts = split_places(torch.cat([volume(20, seed) for seed in range(10)]), tmp_path)
    assert sum(len((part // 20).unique()) for part in parts) == 10
    assert sum(map(len, parts)) == 200


def test_examples_that_repeat_a_test_image_are_left_out(tmp_path):
    test = torch.cat([SCENES[:5], SCENES[5:10] + 0.005 * torch.randn(5, 1, 16, 16)])
    np.save(tmp_path / "test.npy", test)
    with pytest.warns(UserWarning, match="10 of the 200"):
        train, validation, own = split_places(SCENES, tmp_path, test_path=tmp_path / "test.npy")
    assert sorted(torch.cat([train, validation]).tolist()) == list(range(10, 200))
    assert own.tolist() == list(range(10))
    with pytest.raises(li.InputError, match="200 of the 200"):
        li.data.Files(tmp_path / "images.npy", test_path=tmp_path / "images.npy")


def test_independent_images_are_split_at_random(tmp_path):
    expected = torch.randperm(200, generator=stream(0, "files")).split([180, 10, 10])
    for part, wanted in zip(split_places(SCENES, tmp_path), expected, strict=True):
        assert torch.equal(part.sort().values, wanted.sort().values)
    reserved = torch.randperm(200, generator=stream(0, "split"))[-20:]
    assert torch.equal(places(li.train(SCENES, 2, **QUICK).examples, SCENES), reserved)


def test_the_first_test_images_of_a_file_sorted_by_class_show_every_class(tmp_path):
    images = torch.rand(2000, 1, 4, 4) + torch.arange(2000).view(-1, 1, 1, 1) // 500
    for part in split_places(images, tmp_path)[1:]:
        assert set((part[:8] // 500).tolist()) == {0, 1, 2, 3}


def test_training_reserves_only_scenes_that_no_network_sees():
    images, scene = frames(50, 4, 0.02)
    seen = []

    class Watched(Linear):
        def __init__(self, shape, latent_dim):
            super().__init__(shape, latent_dim)
            self.encoder.register_forward_pre_hook(
                lambda _, x: seen.append(x[0]) if torch.is_grad_enabled() else None
            )

    prior = li.train(images, 2, **QUICK | {"model": Watched, "accelerator": "cpu"})
    fitted, reserved = (scene[places(x, images)] for x in (prior.units(seen[0]), prior.examples))
    assert len(reserved.unique()) == len(reserved) == 5
    assert not torch.isin(reserved, fitted).any()


def test_a_users_decoder_is_checked_on_whole_scenes():
    images, scene = frames(50, 4, 0.02)
    prior = li.fit_prior(nn.Linear(2, 256), 2, images, residual_steps=1, progress=False)
    # A fifth of the images are ten whole scenes, each of which is kept once.
    assert len(scene[places(prior.examples, images)].unique()) == len(prior.examples) == 10


def test_copies_of_too_few_images_are_refused():
    with pytest.raises(li.InputError, match="more independent images"):
        li.train(frames(3, 20, 0)[0], 2, **QUICK)
