"""`post.plot()`, `prior.plot()`, and the shapes of truth that they and `li.score` take."""

import io
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image
from torch import nn

import latentinv as li
from latentinv.inference.truth import true_images

pytestmark = pytest.mark.filterwarnings("ignore::latentinv.TrustWarning")
BRIEF = li.samplers.Langevin(chains=4, max_draws=4)


def panels(figure):
    assert isinstance(figure, Figure)
    return {axes.get_title(): axes for axes in figure.axes}


def inverted(x, operator, prior, std=0.1):
    noise = li.GaussianNoise(std)
    return li.invert(li.simulate(x, operator, noise), operator, noise, prior, BRIEF)


@pytest.fixture(scope="module")
def truth(phantoms):
    return phantoms.images("test")[:3]


@pytest.fixture(scope="module")
def post(trained, truth):
    return inverted(truth, li.operators.Subsampling(trained.shape, keep=0.5), trained)


def test_a_notebook_gets_a_picture_of_the_chosen_rows(post, truth):
    figure = post.plot(truth[:, 0].numpy(), index=[-1, 0])
    found = panels(figure)
    assert list(found) == ["Truth", "Measurement", "Mean", "MAP", "Std", "Error"]
    for title, wanted in ("Truth", truth), ("Mean", post.mean), ("Std", post.std):
        np.testing.assert_array_equal(
            [own.get_array() for own in found[title].images], wanted[[2, 0], 0]
        )
    assert found["Measurement"].images[0].get_array().count() == 72
    assert np.asarray(Image.open(io.BytesIO(figure._repr_png_()))).std() > 1
    for index in 3, [], 0.5, "a":
        with pytest.raises(li.InputError, match="index"):
            post.plot(index=index)


def test_a_gross_error_does_not_darken_the_std(post, truth):
    far = truth.clone()
    far[0, 0, 0, 0] = 100
    low, high = panels(post.plot(far))["Std"].images[0].get_clim()
    trusted = post.std[~post.misfit]
    assert low == 0
    assert trusted.quantile(0.98) <= high <= trusted.max()


def test_a_posterior_that_was_stored_still_plots(post, tmp_path):
    li.save_posterior(post, tmp_path)
    assert list(panels(li.load_posterior(tmp_path).plot())) == ["Mean", "MAP", "Std"]
    unpicklable = li.operators.Function(lambda x: x, post.prior.shape)
    assert pickle.loads(pickle.dumps(replace(post, operator=unpicklable))).operator is None


def test_a_signal_is_a_curve_in_its_band():
    prior = li.Prior(nn.Linear(2, 40), 2, (1, 1, 40), residual=torch.full((40,), 0.01))
    x = prior.draws_with_residual()[0][:1]
    post = inverted(x, li.operators.Identity(prior.shape), prior)
    axes = panels(post.plot(x.flatten()))["Mean, with its 90% interval"]
    np.testing.assert_array_equal(
        [own.get_ydata() for own in axes.lines], [post.mean.flatten(), x.flatten()]
    )
    band, (lower, upper) = axes.collections[0].get_paths()[0].vertices[:, 1], post.interval(0.9)
    assert (band.min(), band.max()) == (lower.min(), upper.max())
    assert len(panels(prior.plot())["Prior samples"].lines) == 24


@pytest.mark.parametrize("shape", [(3, 12, 16), (3, 8, 12, 16)])
def test_colour_under_the_denoising_prior(shape, colour_prior):
    x = torch.rand(1, *shape)
    post = inverted(x, li.operators.Identity(shape), colour_prior)
    found = panels(post.plot(x[0]))
    mean, std = (found[title].images[0].get_array() for title in ("Mean", "Std"))
    assert mean.shape == (*std.shape, 3)
    rms = post.std[0].square().mean(0).sqrt()
    np.testing.assert_allclose(std[:12, :16], rms.view(-1, 12, 16).amax(0), rtol=1e-5)


@pytest.fixture(scope="module")
def colour_prior():
    images, options = li.data.Leaves(16, 20, 3).images("train"), {"widths": [4], "blocks": 1}
    return li.train(images, options=options, max_steps=2, value_range=(0, 1), progress=False)


def test_a_prior_shows_its_samples_and_its_training(trained, colour_prior):
    samples, curve, _ = trained.plot(seed=1).axes
    np.testing.assert_array_equal(samples.images[5].get_array(), trained.sample(24, 1)[5, 0])
    history = trained.report["history"]
    assert list(curve.lines[1].get_ydata()) == [row["validation_elbo"] for row in history]
    assert colour_prior.plot().axes[0].images[0].get_array().shape == (64, 64, 3)


def test_score_takes_the_shapes_that_invert_takes(post, truth):
    wanted = li.score(post, truth).overall
    for own in truth[:, 0], truth[:, 0].numpy(), list(truth[:, 0]), truth.tolist():
        assert li.score(post, own).overall["psnr"] == pytest.approx(wanted["psnr"])
    for own in truth[:2], truth.flatten(1), list(truth[:, 0, 1:]), [truth[0], truth[1, :, 1:]]:
        with pytest.raises(li.InputError, match=r"truth must be \(3, 1, 12, 12\)"):
            li.score(post, own)


@pytest.mark.parametrize("shape", [(1, 1, 4, 5), (1, 3, 4, 5), (2, 1, 1, 7), (1, 1, 3, 4, 5)])
def test_axes_of_one_may_be_left_out(shape):
    x = torch.rand(shape)
    shapes = torch.tensor([shape[1:]] * shape[0])
    for own in x, x.squeeze(), x.squeeze(0), x.squeeze(1).numpy():
        assert torch.equal(true_images(own, shapes), x)
    with pytest.raises(li.InputError):
        true_images(x.mT.repeat(1, 2, *[1] * (x.ndim - 2)), shapes)


def test_complex_and_mixed_truths():
    x = torch.rand(3, 2, 4, 5)
    for own in (joined := torch.complex(x[:, 0], x[:, 1])), list(joined.numpy()):
        assert torch.equal(true_images(own, torch.tensor([[2, 4, 5]] * 3)), x)
    shapes, each = torch.tensor([[1, 4, 5], [1, 2, 6]]), [torch.rand(4, 5), torch.rand(2, 6)]
    whole = true_images(each, shapes)
    assert torch.equal(whole[1, 0, :2], each[1])
    torch.testing.assert_close(true_images(whole[:, 0], shapes), whole, equal_nan=True)
    with pytest.raises(li.InputError, match="shapes"):
        true_images(each[::-1], shapes)
