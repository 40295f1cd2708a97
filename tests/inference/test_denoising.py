"""A small denoising prior, trained on dead leaves, at work on images of other sizes."""

import pytest
import torch

import latentinv as li
from latentinv.priors.denoising import decoder
from latentinv.training.muon import orthogonalised

pytestmark = pytest.mark.filterwarnings("ignore::latentinv.TrustWarning")
operators, NOISE = li.operators, li.GaussianNoise(0.02)
SHAPE = (1, 37, 50)


@pytest.fixture(scope="module")
def prior():
    images, options = li.data.Leaves(size=32, count=300).images("train"), {"widths": [16, 24]}
    return li.train(
        images,
        model="denoising",
        value_range=(0, 1),
        options=options | {"blocks": 1},
        max_steps=400,
        batch_size=8,
        progress=False,
    )


@pytest.fixture(scope="module")
def x():
    return li.data.Leaves(size=50).images("test")[:4][..., :37, :]


@pytest.mark.parametrize(
    ("operator", "noise"),
    [
        (operators.Identity(SHAPE), li.GaussianNoise(0.1)),
        (operators.Blur(SHAPE, 1.0), NOISE),
        (operators.Subsampling(SHAPE, 0.5), NOISE),
        (operators.Downsampling(SHAPE, 2), NOISE),
    ],
    ids=str,
)
def test_it_beats_tikhonov_with_intervals_that_cover_and_agree_with_the_draws(
    prior, x, operator, noise
):
    y = li.simulate(x, operator, noise)
    post = li.invert(y, operator, noise, prior)
    found = li.score(post, x).overall
    problem = li.baselines.Problem(y, operator, noise, post.prior.examples, (0, 1))
    assert (post.mean - x).norm() < (li.baselines.tikhonov(problem).mean - x).norm()
    # One image's coverage scatters by 0.05.
    assert 0.83 < found["coverage"] < 0.97
    assert post.converged.all()
    assert not post.misfit.any()
    assert post.log_evidence.isnan().all()

    # 128 draws, which follow each other closely, leave about 0.12 standard deviations in a mean.
    draws, (lower, upper) = post.sample(128), post.interval(0.9)
    assert ((draws.mean(1) - post.mean) / post.std).square().mean().sqrt() < 0.15
    assert float((draws.std(1) / post.std).mean()) == pytest.approx(1, abs=0.05)
    inside = (lower[:, None] <= draws) & (draws <= upper[:, None])
    assert float(inside.double().mean()) == pytest.approx(0.9, abs=0.02)
    assert 0 <= min(draws.min(), lower.min()) <= max(draws.max(), upper.max()) <= 1


def test_an_observation_does_not_depend_on_its_neighbours(prior, x):
    operator = operators.Blur(SHAPE, 1.0, boundary="periodic")
    y = li.simulate(x[:2], operator, NOISE)
    together = li.invert(y, operator, NOISE, prior)
    assert torch.equal(li.invert(y[1], operator, NOISE, prior, first=1).mean[0], together.mean[1])


@pytest.mark.parametrize("kind", [operators.Identity, lambda shape: operators.Blur(shape, 1.0)])
def test_misfits_are_flagged_each_for_itself(prior, x, kind):
    operator, noise = kind(SHAPE), li.GaussianNoise(0.05)
    y = li.simulate(x, operator, noise)
    # This image is smooth. Without a blur, fine texture could stand in for the stated noise.
    y[1] = li.simulate(x[0], operator, noise.scaled(1 / 3))
    y[2] /= 255
    y[3] *= 255
    post = li.invert(y, operator, noise, prior)
    assert post.misfit.tolist() == [False, True, True, True]
    assert post.made[3] <= 32


def test_tiles_leave_no_seam(prior, monkeypatch):
    z = li.data.Leaves(size=150).images("test")[:1][..., :131] + 0.1 * torch.randn(150, 131)
    decode = decoder.TiledDecoder(prior, torch.device("cpu"))
    whole = decode(z, 0.1, view=5)
    monkeypatch.setattr(decoder, "TILE_PIXELS", 50**2)
    tiled = decode(z, 0.1, view=5)
    assert ((tiled.mean - whole.mean) / whole.variance.sqrt()).abs().max() < 0.1
    torch.testing.assert_close(tiled.variance, whole.variance, rtol=0.1, atol=0)


def test_another_unit_gives_the_same_posterior(prior, x):
    operator, noise = operators.Identity(SHAPE), li.GaussianNoise(0.1)
    y = li.simulate(x[:1], operator, noise)
    plain = li.invert(y, operator, noise, prior)
    counts = li.invert(100 + 900 * y, operator, noise.scaled(900), prior.in_range(100, 1000))
    assert (((counts.mean - 100) / 900 - plain.mean) / plain.std).abs().max() < 0.05


@pytest.mark.slow
def test_a_checkpoint_without_examples_gives_the_same_result_and_finds_the_noise(
    prior, x, tmp_path
):
    prior.save(tmp_path / "prior.ckpt")
    loaded, operator = li.load_prior(tmp_path / "prior.ckpt"), operators.Blur(SHAPE, 1.0)
    y = li.simulate(x, operator, NOISE)
    assert not len(loaded.examples)
    first, second = (li.invert(y[0], operator, NOISE, own).mean for own in (prior, loaded))
    assert torch.equal(first, second)
    assert li.estimate_noise(y, operator, loaded).std == pytest.approx(0.02, rel=0.1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"algebra": "dense"}, "forms no matrix"),
        ({"sampler": li.samplers.PCN()}, "sampler=langevin"),
        ({"y": torch.rand(3, 8, 8), "operator": operators.Identity((3, 8, 8))}, "1 channel"),
    ],
)
def test_what_it_cannot_do_is_refused(prior, change, message):
    given = {"y": torch.rand(SHAPE), "operator": operators.Identity(SHAPE), "noise": NOISE}
    with pytest.raises(li.InputError, match=message):
        li.invert(prior=prior, **given | change)


def test_a_prior_of_one_size_names_the_way_out(trained):
    with pytest.raises(li.InputError, match="model=denoising"):
        li.invert(torch.rand(SHAPE), operators.Identity(SHAPE), NOISE, trained)


def test_dpir_beats_tikhonov(prior, x):
    operator = operators.Blur(SHAPE, 1.0, boundary="periodic")
    y, examples = li.simulate(x, operator, NOISE), prior.at(SHAPE).examples[:3]
    problem = li.baselines.Problem(y, operator, NOISE, examples, (0, 1))
    found, plain = li.baselines.dpir(problem, prior), li.baselines.tikhonov(problem)
    assert (found.mean - x).norm() < (plain.mean - x).norm()


def test_muons_direction_is_close_to_the_polar_factor():
    matrices = torch.randn(2, 8, 40)
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    factors = left.mT @ orthogonalised(matrices).float() @ right.mT
    assert (factors - torch.eye(8)).abs().max() < 0.35


def test_leaves_are_fixed_by_their_split_and_number():
    leaves = li.data.Leaves(size=24, count=5, channels=3, value_range=(10, 20))
    train, test = leaves.images("train")[:], leaves.images("test")[:5]
    assert torch.equal(train[3:], leaves.images("train")[3:])
    assert (train - test).flatten(1).std(1).min() > 0.1
    assert 10 <= train.min() < train.max() <= 20
