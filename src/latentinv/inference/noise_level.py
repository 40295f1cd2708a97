"""Estimating the level of white Gaussian noise from the measurements themselves.

Under a Gaussian with the prior's mean and covariance, the data have the variance λ + σ² along each
eigenvector of A Σ A'. Directions with λ well below σ² show the noise. For large images, waves
across the measurement stand in for the eigenvectors. Each measurement is called a frame here.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from latentinv.arrays.tensors import Array, normal, stream
from latentinv.errors import InputError
from latentinv.inference.fixed_size.model import Model
from latentinv.limits import fits, is_large
from latentinv.linalg.products import square_root
from latentinv.noise import GaussianNoise
from latentinv.operators import ForwardMap, LinearOperator
from latentinv.priors.denoising.prior import DenoisingPrior
from latentinv.priors.families import AnyPrior
from latentinv.problem.checks import checked, prior_for
from latentinv.problem.frames import stuck_values, usable_frames
from latentinv.problem.grouping import alike_groups
from latentinv.problem.whitening import WeightedOperator

PRIOR_DRAWS = 4096
WAVE_DRAWS = 64
# Each mask costs a decomposition.
MOST_GROUPS = 16
# A level is determined if its upper bound is at most this many times as large, and its relative
# standard error is at most half of the 10% that it may be off.
SLACK = 1.25
MOST_ERROR = 0.05
# A share p of clipped values lowers the estimate by up to p, so this much can be left in.
MOST_STUCK = 0.03
# Directions whose λ differ by less than this share are pooled.
BAND_WIDTH = 0.01
# Fewer terms than this bound nothing, since one dead pixel could make up most of them.
LEAST_TERMS = 20
# A frame is an outlier if its noise variance is off by this factor, and by so many standard errors.
OUTLIER_FACTOR = 1.5
OUTLIER_SCORE = 4.0
# With a larger share of outliers, the frames have no common level.
MOST_OUTLIERS = 0.25


@dataclass(frozen=True)
class NoiseLevel:
    """If the level is not `determined`, `std` is an upper bound, which widens the intervals."""

    std: float
    determined: bool


@dataclass(frozen=True)
class _Spectra:
    """Frames, split along orthogonal directions whose λ is `signal` (direction,).

    The others are (frame, direction): the data's sum of `squares`, its number of `terms`, and how
    many of those terms fall on values that are `stuck` and so have lost their noise.
    """

    signal: Tensor
    squares: Tensor
    terms: Tensor
    stuck: Tensor

    def of(self, frames: Tensor) -> "_Spectra":
        kept = {name: getattr(self, name)[frames] for name in ("squares", "terms", "stuck")}
        return replace(self, **kept)


def estimate_noise(y: Array, operator: ForwardMap, prior: AnyPrior) -> NoiseLevel:
    """One standard deviation for all of `y`.

    Constant and repeated frames are left out. So are clipped frames and those with another level,
    if the rest determine it.
    """
    return estimate_shared_noise([(y, operator)], prior)


@torch.no_grad()
def estimate_shared_noise(
    batches: Sequence[tuple[Array, ForwardMap]], prior: AnyPrior
) -> NoiseLevel:
    """The same for several `batches` of measurements, each with its own operator."""
    if all(levels := [getattr(operator, "noise_level", 0) for _, operator in batches]):
        return NoiseLevel(max(levels), determined=True)
    groups: list[_Spectra] = []
    for y, operator in batches:
        frames, own = checked(y, operator, GaussianNoise(1.0)), prior_for(operator, prior)
        if not isinstance(operator, LinearOperator):
            raise InputError("the noise level can be estimated with a linear operator only")
        groups += _group_spectra(frames, operator, own)
    spectra = _banded(groups)
    unclipped = spectra.stuck.sum(1) <= MOST_STUCK * spectra.terms.sum(1)
    if unclipped.any() and not unclipped.all():
        level = _common_level(spectra.of(unclipped))
        if level.determined:
            return level
    level = _common_level(spectra)
    if not 0 < level.std < torch.inf:
        raise InputError("y has values with no noise at all, so its level cannot be estimated")
    return level


def _common_level(spectra: _Spectra) -> NoiseLevel:
    """The level that most frames share. If there is none, the bound of the noisier frames."""
    bounds = _upper_bound(spectra.squares, spectra.terms, spectra.stuck)[0]
    variance = bounds.median().square().clamp(1e-150, 1e150)
    # Each frame's noise variance, up to a common factor, with the weights of its Fisher scoring.
    expected = variance + spectra.signal
    weights = (variance / expected).square()
    total = spectra.terms @ weights
    ratio = spectra.squares @ (weights / expected) / total
    freedom = total.square() / (spectra.terms @ weights.square())
    # By Wilson and Hilferty, the cube root of chi-squared over its degrees of freedom is normal.
    relative, spread = ratio / ratio.median(), (2 / (9 * freedom)).sqrt()
    outlier = (relative ** (1 / 3) - 1).abs() > OUTLIER_SCORE * spread
    outlier &= relative.maximum(1 / relative) > OUTLIER_FACTOR
    if outlier.double().mean() <= MOST_OUTLIERS:
        # An unusual image can pass for an outlier, so they are left out only where that matters.
        everything, typical = _pooled_level(spectra), _pooled_level(spectra.of(~outlier))
        harmless = abs(everything.std - typical.std) <= MOST_ERROR * typical.std
        return everything if harmless else typical
    noisier = spectra.of(ratio >= ratio.mean())
    bound = _upper_bound(noisier.squares.sum(0), noisier.terms.sum(0), noisier.stuck.sum(0))[0]
    return NoiseLevel(float(bound), determined=False)


def _upper_bound(squares: Tensor, terms: Tensor, stuck: Tensor) -> tuple[Tensor, Tensor]:
    """A bound on σ from rows (..., direction), and the share of stuck values behind it.

    The quietest directions hold at least the noise, whatever the images are. A value that is
    clipped with probability p keeps a variance of at least (1 - p)² σ² (Cacoullos' lower bound).
    """
    total, count = squares.cumsum(-1), terms.cumsum(-1)
    share = (stuck.cumsum(-1) / count).clamp(0, 1)
    # Wilson and Hilferty's formula for the 0.5% quantile of chi-squared.
    low = (1 - 2 / (9 * count) - 2.6 * (2 / (9 * count)).sqrt()).clamp_min(0.1) ** 3
    bounds = (total / count / low).sqrt() / (1 - share)
    enough = count * (1 - share) >= (count * (1 - share))[..., -1:].clamp_max(LEAST_TERMS)
    bound, place = bounds.where(enough & ~bounds.isnan(), torch.inf).min(-1)
    return bound, share.gather(-1, place[..., None])[..., 0]


def _pooled_level(spectra: _Spectra) -> NoiseLevel:
    """The maximum-likelihood level of all the frames, or their bound if they do not tell it."""
    signal, squares, terms = spectra.signal, spectra.squares.sum(0), spectra.terms.sum(0)
    bound, stuck = map(float, _upper_bound(squares, terms, spectra.stuck.sum(0)))
    # The images at hand may vary more or less than the prior's, by a factor exp(gain). Most vary
    # much less in the quiet directions, so the loud ones are kept from setting that factor.
    signal, squares, terms = (own[signal <= bound**2] for own in (signal, squares, terms))
    levels, costs = bound * torch.logspace(-0.5, 0, 101, dtype=torch.float64), []
    for gain in torch.linspace(-3, 1.5, 19).tolist():
        variance = levels[:, None].square() + signal * torch.e**gain
        costs.append((squares / variance + terms * variance.log()).sum(1) + gain**2)
    best = levels[torch.stack(costs).amin(0).argmin()]
    # The Fisher information about log σ.
    information = 2 * terms @ (best**2 / (best**2 + signal)).square()
    precise = bound <= SLACK * best and information.rsqrt() <= MOST_ERROR
    determined = bool(precise) and stuck <= MOST_STUCK
    return NoiseLevel(float(best) if determined else bound, determined)


def _banded(groups: list[_Spectra]) -> _Spectra:
    """The frames of all `groups` over common bands of λ, quietest first."""
    signal = torch.cat([group.signal for group in groups])
    # Below the rounding of the largest λ, all are zero.
    floor = max(float(signal.max()) * torch.finfo(signal.dtype).eps, 1e-300)
    centres, band = (signal.clamp_min(floor).log() / BAND_WIDTH).round().unique(return_inverse=True)
    tables = []
    for group, own in zip(groups, band.split([len(g.signal) for g in groups]), strict=True):
        table = torch.stack([group.squares, group.terms, group.stuck])
        tables.append(table.new_zeros(*table.shape[:2], len(centres)).index_add_(2, own, table))
    return _Spectra((centres * BAND_WIDTH).exp(), *torch.cat(tables, 1))


def prior_moments(prior: AnyPrior, small: bool) -> tuple[Tensor, Tensor]:
    """The prior's mean (1, pixel), and rows R (row, pixel) whose R'R is its covariance."""
    if isinstance(prior, DenoisingPrior):
        x = prior.units.inverse(prior.examples_or_draws()).flatten(1).double()
        return x.mean().expand(1, x.shape[1]), (x - x.mean()) / len(x) ** 0.5
    model, generator = Model(prior, torch.device("cpu")), stream(0, "noise level")
    z = normal(torch.empty(0), generator, PRIOR_DRAWS if small else WAVE_DRAWS, prior.latent_dim)
    x = torch.cat([model.decode(part) for part in z.split(256 if small else 8)]).double()
    if small:
        covariance = torch.atleast_2d(x.T.cov())
        if model.explicit_residual is not None:
            covariance = covariance + model.explicit_residual.matrix
        return x.mean(0, keepdim=True), square_root(covariance).T
    x = x if model.residual is None else x + model.residual.sample(len(x), generator)
    return x.mean(0, keepdim=True), (x - x.mean(0)) / len(x) ** 0.5


def _group_spectra(y: Tensor, operator: LinearOperator, prior: AnyPrior) -> Iterator[_Spectra]:
    """Those of the usable frames, for each group that shares its operator."""
    small = fits(operator.shape, operator.output_shape) and not is_large(operator.shape)
    # A denoising prior is stationary, so waves are its eigenvectors at every size.
    small &= not isinstance(prior, DenoisingPrior)
    (mean, spanning), unit = prior_moments(prior, small), GaussianNoise(1.0)
    usable = usable_frames(y)
    y, operator = y[usable], operator.of(usable)
    stuck = stuck_values(y.flatten(1)).double()
    groups = sorted(alike_groups(y, operator, unit), key=lambda index: stuck[index].mean().item())
    for index in groups[:MOST_GROUPS]:
        weighted = WeightedOperator(
            y[index[:1]], operator.of(index[:1]), unit, prior.units, mean.device
        )
        signal = torch.cat([weighted.forward(part) for part in spanning.split(256)])
        data = weighted.data(y[index]) - weighted.forward(mean)
        parts = [own[:, weighted.seen] for own in (signal, data, stuck[index])]
        shape = operator.output_shape if weighted.seen.all() else (int(weighted.seen.sum()),)
        yield _along_eigenvectors(*parts) if small else _along_waves(shape, *parts)


def _along_eigenvectors(signal: Tensor, data: Tensor, stuck: Tensor) -> _Spectra:
    """A Σ A' is `signal`' `signal`. `data`, less its mean, and `stuck` are (frame, value)."""
    vectors, roots, _ = torch.linalg.svd(signal.T, full_matrices=False)
    along = data @ vectors
    values, squares, lost = roots.square(), along.square(), stuck @ vectors.square()
    terms = torch.ones_like(squares)
    if spare := len(vectors) - len(values):
        # The directions that no image reaches count as one, with many terms.
        rest = (data - along @ vectors.T).square().sum(1, keepdim=True)
        values, squares = torch.cat([values, values.new_zeros(1)]), torch.cat([squares, rest], 1)
        terms = torch.cat([terms, torch.full_like(rest, spare)], 1)
        lost = torch.cat([lost, (stuck.sum(1) - lost.sum(1))[:, None]], 1)
    return _Spectra(values, squares, terms, lost)


def _along_waves(shape: tuple[int, ...], signal: Tensor, data: Tensor, stuck: Tensor) -> _Spectra:
    """The same for the Hartley transform over `shape`, which is real and keeps white noise white.

    A wave covers the whole frame, so it has the frame's share of stuck values.
    """
    both = torch.cat([signal, data]).unflatten(1, shape)
    waves = torch.fft.fftn(both, dim=list(range(1, both.ndim)), norm="ortho").flatten(1)
    power, squares = (waves.real + waves.imag).square().split([len(signal), len(data)])
    lost = stuck.mean(1, keepdim=True).expand_as(squares)
    return _Spectra(power.sum(0), squares, torch.ones_like(squares), lost)
