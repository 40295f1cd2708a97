"""What holds on every path of inference: one distribution, and no influence of the neighbours."""

import pytest
import torch
from torch import nn

import latentinv as li

pytestmark = pytest.mark.filterwarnings("ignore::latentinv.TrustWarning")
SAMPLER = li.samplers.Langevin(chains=16, max_draws=128)
# Each is the residual, the algebra, and whether the likelihood is linear and Gaussian.
PATHS = [
    *(
        (residual, algebra, True)
        for residual in ("local", "global", "manifold", "fixed")
        for algebra in ("dense", "factored", "iterative")
    ),
    *(
        (residual, "auto", False)
        for residual in ("local", "global", "manifold", "fixed", "density")
    ),
]


def chosen_prior(trained, residual):
    """With the images that it suits, many of whose pixels are at a bound."""
    if residual in ("local", "global", "manifold"):
        prior = trained.with_covariance(None if residual == "manifold" else residual)
        return prior, li.data.Phantoms(size=12, count=1).images("test")[:3]
    x = torch.tensor([[0, 0, 0, 0], [0.1, 0.9, 1, 0.3], [0.5, 0, 0.2, 0.6]]).view(3, 1, 1, 4)
    if residual == "density":
        return li.DensityPrior([0] * 4, 1), x
    decoder = nn.Linear(2, 4)
    decoder.load_state_dict({"weight": torch.eye(4, 2) / 3, "bias": torch.full((4,), 0.1)})
    return li.Prior(decoder, 2, (1, 1, 4), torch.full((4,), 0.1), value_range=(0, 1)), x


def rms(values):
    return float(values.square().mean().sqrt())


@pytest.mark.parametrize(("residual", "algebra", "gaussian"), PATHS)
def test_summaries_are_those_of_the_draws_and_ignore_the_neighbours(
    trained, residual, algebra, gaussian
):
    prior, x = chosen_prior(trained, residual)
    operator = li.operators.Identity(prior.shape)
    noise = li.GaussianNoise(0.2) if gaussian else li.LaplaceNoise(0.2)
    y = li.simulate(x, operator, noise)

    def invert(y):
        return li.invert(y, operator, noise, prior, SAMPLER, algebra=algebra)

    post = invert(y[:2])
    draws = post.sample(512)
    # A pixel that hardly ever leaves its bound has too few events for a relative error.
    spread = post.std.clamp_min(0.01)
    # 512 draws leave 0.044 standard deviations in a mean, and about as much in a skewed spread.
    assert rms((draws.mean(1) - post.mean) / spread) < 0.09
    assert rms((draws.std(1) - post.std) / spread) < 0.12
    for level in 0.5, 0.9:
        # Stored draws have 256 levels, and draws at a bound tie with an interval's end.
        slack, tail = 0.03 * spread[:, None], (1 - level) / 2
        lower, upper = (bound[:, None] for bound in post.interval(level))
        for beyond in lower - draws, draws - upper:
            assert (beyond > slack).double().mean() < tail + 0.03
            assert (beyond > -slack).double().mean() > tail - 0.03
    assert 0 <= draws.min() <= draws.max() <= 1

    # The first observation again, in another place, behind one that is nothing like it.
    other = invert(torch.stack([1 - y[2], y[0]]))
    error = (2 / float(min(post.ess[0], other.ess[1], 1024))) ** 0.5
    assert rms((other.mean[1] - post.mean[0]) / spread[0]) < 3 * error
    assert rms((other.std[1] - post.std[0]) / spread[0]) < 3 * error
    assert other.misfit[1] == post.misfit[0]
