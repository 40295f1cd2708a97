"""Estimating an operator's parameters from the measurements that share them.

The estimate maximises the evidence under a Gaussian with the prior's second moments, by Fisher
scoring. Real images are not Gaussian: a soft one suggests a wider blur than a crisp one. So each
observation counts as a study in a random-effects meta-analysis (DerSimonian and Laird, Controlled
Clinical Trials 7, 1986), and the prior's own examples show how far such studies scatter. A prior
that has an evidence of its own then refines the estimate.

Parameters are in prior standard deviations from their start here, so their prior is N(0, I).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from latentinv.arrays.tensors import Array, spread_index, stream
from latentinv.errors import InputError
from latentinv.inference.parameters.gaussian_prior import GaussianPrior, gaussian_prior
from latentinv.inference.parameters.refinement import refined
from latentinv.inference.parameters.scores import DIFFERENCE, Evidence, Score
from latentinv.limits import is_large
from latentinv.noise import Noise
from latentinv.operators import ForwardMap
from latentinv.operators.uncertain import Estimated, OperatorEstimate, Uncertain
from latentinv.priors.families import AnyPrior
from latentinv.priors.prior import Prior
from latentinv.problem.checks import above_rounding, checked, prior_for
from latentinv.problem.frames import usable_frames
from latentinv.problem.grouping import alike_groups
from latentinv.problem.problem import Problem
from latentinv.system.progress import report

# More observations would gain little, since the examples' spectrum has an error of its own.
MOST_OBSERVATIONS, MOST_PIXELS = 16, 2**20
# The examples that show the scatter have about so many pixels in all, within these counts.
EXAMPLE_PIXELS, FEWEST_EXAMPLES, MOST_EXAMPLES = 2**21, 4, 16
# Small images that share their solves cost little, so there are more of them.
BATCHED_PIXELS, MOST_BATCHED = 2**15, 48
# Beyond so many pixels in all, the fewest examples are tried first.
CHEAP_PIXELS = 2**16
MOST_ITERATIONS = 30
# Steps may be lengthened by this factor more in each iteration.
GROWTH = 5.0
# The gains and tilts are fitted anew once a step is this share of the way since they last were, or
# once that way is so many prior standard deviations long.
NEAR_ROOT, FARTHEST = 0.3, 1.5
# The search ends at a step of this many standard errors.
SMALL_STEP = 0.5
# In large images the solves' own errors move the root about. The search also ends if it turns
# back within this distance, which then counts as an error.
JITTER = 0.01
# Differences cannot place a corner, as a projector has where pixels line up with detectors, more
# finely than this. So it is the least error.
RESOLUTION = DIFFERENCE / 4
# A parameter is determined if the data at least halve its standard deviation.
DETERMINED = 0.5
# An error below this is not worth more inversions. With default spreads it is 1.4% of a width, or
# 0.06 detectors.
PRECISE, REFINING_OBSERVATIONS = 0.02, 8
# Moments from fewer observations than this say too little of their scatter.
FEWEST_STUDIES = 3


class Measurement(NamedTuple):
    """Measurements `y` (observation, *output_shape) of images of one size."""

    y: Array
    operator: Uncertain
    noise: Noise


class _Part(NamedTuple):
    """The `groups` of observations that get their operators from one `Uncertain`.

    Together they make the `problem`, and they are the `chosen` ones of their batch.
    """

    operator: Uncertain
    groups: list[Evidence]
    problem: Problem
    chosen: Tensor


def estimate_operator(
    y: Array, operator: Uncertain, noise: Noise, prior: AnyPrior, seed: int = 0
) -> Uncertain:
    """The `operator` with an `estimate` of its parameters, which all of `y` share.

    `invert` does this itself. Call it first to use one estimate in several inversions.
    """
    if not isinstance(operator, Uncertain):
        raise InputError("estimate_operator needs an operators.Uncertain")
    return operator.given(estimate_shared([Measurement(y, operator, noise)], prior, seed))


@torch.no_grad()
def estimate_shared(batches: Sequence[Measurement], prior: AnyPrior, seed: int) -> OperatorEstimate:
    """One estimate from several `batches`, whose operators have the same parameters."""
    parts = [_part(batch, prior, len(batches), seed) for batch in batches]
    point, covariance = _under_gaussian(parts, seed)
    (uncertain, _, problem, chosen), *_ = parts
    # Large images have no evidence under a linearised likelihood.
    has_evidence = problem.linear_gaussian or not is_large(prior.shape)
    if isinstance(prior, Prior) and has_evidence and covariance.diagonal().max() > PRECISE**2:
        rows = spread_index(len(chosen), REFINING_OBSERVATIONS)
        y, noise = problem.y[rows], problem.noise.of(problem.y, rows)

        def problem_at(place: Tensor) -> Problem:
            return Problem(y, _operator_at(uncertain, place).of(chosen[rows]), noise)

        point, covariance = refined(problem_at, prior, point, covariance, seed)
    return _reported(uncertain, point, covariance)


def _under_gaussian(parts: list[_Part], seed: int) -> tuple[Tensor, Tensor]:
    """The estimate (parameter,) and its covariance."""
    point, score, jitter = _search(parts)
    identity = torch.eye(len(point)).double()
    if jitter is None:
        # The truth may then be anywhere between the last point and the start.
        return point, identity + point.outer(point)
    report("checking on the examples")
    examples = _calibration(parts[0], point, seed)
    scatter = _scatter(examples)
    if len(score.gradient) >= FEWEST_STUDIES:
        scatter = scatter.maximum(_scatter(score))
    step, covariance = _newton(_discounted(score, scatter), point)
    # What the method gets wrong on the examples is taken off, as in indirect inference. Other
    # images may have half as much again. This affects the share that the data gave.
    bias, common = _newton(_discounted(examples, scatter), torch.zeros_like(point))
    common, learned = common @ (identity - common) + bias.outer(bias) / 4, identity - covariance
    step = step - learned @ bias
    covariance = covariance + learned @ common @ learned.T + (RESOLUTION**2 + jitter**2) * identity
    return point + step.clamp(-1, 1), covariance


def _part(batch: Measurement, prior: AnyPrior, batches: int, seed: int) -> _Part:
    """Some of the batch's observations, spread evenly over those that are not blank or repeated."""
    operator = batch.operator.at()
    y = checked(batch.y, operator, batch.noise)
    gaussian = gaussian_prior(prior_for(operator, prior))
    try:
        usable = usable_frames(y)
    except InputError:
        raise InputError("every measurement is constant, so none shows the operator") from None
    most = min(MOST_OBSERVATIONS, MOST_PIXELS // len(gaussian.mean)) // batches
    chosen = usable[spread_index(len(usable), max(most, 1))]
    noise = above_rounding(y, batch.noise).of(y, chosen)
    problem = Problem(y[chosen], operator.of(chosen), noise)
    return _Part(batch.operator, _groups(problem, chosen, gaussian, seed), problem, chosen)


def _groups(problem: Problem, index: Tensor, gaussian: GaussianPrior, seed: int) -> list[Evidence]:
    """`index` (observation,) picks each observation's map from an operator for the whole batch."""
    y, noise = problem.y, problem.noise
    alike = alike_groups(y, problem.operator, noise)
    groups = alike if problem.linear_gaussian else torch.arange(len(y)).split(1)
    seeds = (stream(seed, "group", number).initial_seed() for number in range(len(groups)))
    return [
        Evidence(y[rows], index[rows[:1]], noise.of(y, rows[:1]), gaussian, own)
        for rows, own in zip(groups, seeds, strict=True)
    ]


def _operator_at(uncertain: Uncertain, point: Tensor) -> ForwardMap:
    pairs = zip(uncertain.parameters.items(), point.tolist(), strict=True)
    return uncertain.at(**{name: own.value(standard) for (name, own), standard in pairs})


def _operators(uncertain: Uncertain, point: Tensor) -> list[ForwardMap]:
    """The operator at `point`, and then those below and above it for each parameter."""
    steps = DIFFERENCE * torch.eye(len(point)).double()
    places = [point, *(point + sign * step for step in steps for sign in (-0.5, 0.5))]
    return [_operator_at(uncertain, own) for own in places]


def _scores(parts: list[_Part], operators: list[list[ForwardMap]]) -> Score:
    found = []
    for part, (operator, *neighbours) in zip(parts, operators, strict=True):
        for group in part.groups:
            shapes = {(own.shape, own.output_shape) for own in (operator, *neighbours)}
            if shapes != {(group.gaussian.prior.shape, group.y.shape[1:])}:
                raise InputError("an uncertain operator's shapes must not depend on its parameters")
            found.append(group.score(operator, neighbours))
    score = Score(*map(torch.cat, zip(*found, strict=True)))
    if not (score.gradient.isfinite().all() and score.information.isfinite().all()):
        raise InputError("the operator gives NaN or infinite values near its parameters' estimate")
    return score


def _newton(score: Score, point: Tensor) -> tuple[Tensor, Tensor]:
    """The step to the posterior's mode from `point`, and the covariance there."""
    covariance = torch.linalg.inv(score.information.sum(0) + torch.eye(len(point)))
    return covariance @ (score.gradient.sum(0) - point), covariance


def _search(parts: list[_Part]) -> tuple[Tensor, Score, float | None]:
    """The last point (parameter,) of Fisher scoring, the score there, and how far off the root it
    may be, or None if the search did not converge.

    Under a wrong operator the images' gains absorb the misfit, and the evidence is far flatter than
    Fisher's information says. A secant measures by how much. So that it sees the parameters alone,
    the gains and tilts are not fitted anew until it has nearly found its root.
    """
    groups = [group for part in parts for group in part.groups]
    point = anchor = torch.zeros(len(parts[0].operator.parameters), dtype=torch.float64)
    score = _scores(parts, [_operators(own.operator, point) for own in parts])
    taken, proposed, length = 0 * point, 0 * point, 1.0
    for iteration in range(MOST_ITERATIONS):
        report(f"iteration {iteration + 1}")
        step, covariance = _newton(score, point)
        small = bool((step.abs() <= SMALL_STEP * covariance.diagonal().sqrt()).all())
        if secant := not torch.equal(point, anchor) and bool(taken.any()):
            fall = float((proposed - step) @ taken / (taken @ taken))
            length = 1 / max(fall, 1 / (GROWTH * length))
            small |= float(step.norm()) <= SMALL_STEP * RESOLUTION * min(fall, 1)
        jitter = float(taken.norm().maximum(step.norm()))
        if (small or (step @ taken < 0 and jitter <= JITTER)) and all(g.fitted for g in groups):
            return point, score, 0.0 if small else jitter
        proposed, taken = step, length * step / (length * step).norm().clamp_min(1)
        taken, operators = _allowed(parts, point, taken)
        near = secant and taken.norm() <= NEAR_ROOT * (point - anchor).norm()
        far = (point - anchor).norm() > FARTHEST and taken @ (point - anchor) > 0
        point, refit = point + taken, bool(small or near or far)
        for group in groups:
            group.move(taken, refit)
        if refit:
            anchor, length = point, 1.0
        score = _scores(parts, operators)
    return point, score, None


def _allowed(
    parts: list[_Part], point: Tensor, step: Tensor
) -> tuple[Tensor, list[list[ForwardMap]]]:
    """As much of a `step` as the operators' function takes, and the operators there."""
    for share in 1, 1 / 2, 1 / 4, 1 / 16:
        try:
            return share * step, [_operators(own.operator, point + share * step) for own in parts]
        except InputError:
            continue
    return 0 * step, [_operators(own.operator, point) for own in parts]


def _calibration(part: _Part, point: Tensor, seed: int) -> Score:
    """The scores of enough examples. A few do if all hit the truth, as with a rotation axis."""
    pixels = len(part.groups[0].gaussian.mean)
    count = min(max(EXAMPLE_PIXELS // pixels, FEWEST_EXAMPLES), MOST_EXAMPLES)
    if part.problem.linear_gaussian:
        count = max(count, min(BATCHED_PIXELS // pixels, MOST_BATCHED))
    if count > FEWEST_EXAMPLES and count * pixels > CHEAP_PIXELS:
        few = _example_scores(part, point, FEWEST_EXAMPLES, seed)
        errors = torch.linalg.solve(
            few.information + torch.eye(len(point)), few.gradient[..., None]
        )
        if errors.abs().max() <= 2 * RESOLUTION:
            return few
    return _example_scores(part, point, count, seed)


def _example_scores(part: _Part, point: Tensor, count: int, seed: int) -> Score:
    """Those of the prior's examples, measured like the first observation, at their truth."""
    first, operators = part.groups[0], _operators(part.operator, point)
    gaussian, operator = first.gaussian, operators[0].of(first.index)
    x = gaussian.examples[spread_index(len(gaussian.examples), count)]
    y = first.noise.sample(operator(x), stream(seed, "examples"))
    problem = Problem(y.masked_fill(first.y[0].isnan(), torch.nan), operator, first.noise)
    groups = _groups(problem, first.index.expand(len(y)), gaussian, seed + 1)
    parts = [part._replace(groups=groups)]
    score = _scores(parts, [operators])
    if all(group.fitted for group in groups):
        return score
    for group in groups:
        group.move(0 * point, refit=True)
    return _scores(parts, [operators])


def _scatter(score: Score) -> Tensor:
    """The variance (parameter,) between the observations' own estimates, beyond their errors.

    This is Paule and Mandel's estimate, at which the weighted squares have their expected sum.
    """
    precision = score.information + torch.eye(score.gradient.shape[1])
    variances = torch.linalg.inv(precision).diagonal(dim1=1, dim2=2)
    own = torch.linalg.solve(precision, score.gradient[..., None])[..., 0]
    candidates = torch.cat([torch.zeros(1), torch.logspace(-10, 0, 201)]).double()
    weights = 1 / (variances + candidates[:, None, None])
    centre = (weights * own).sum(1, keepdim=True) / weights.sum(1, keepdim=True)
    excess = (weights * (own - centre).square()).sum(1) > max(len(own) - 1, 1)
    return candidates[excess.sum(0).clamp_max(len(candidates) - 1)]


def _discounted(score: Score, scatter: Tensor) -> Score:
    """The score if each observation sees the parameters with its own error, of this variance."""
    discount = torch.linalg.inv(torch.eye(len(scatter)) + score.information * scatter)
    return Score((discount @ score.gradient[..., None])[..., 0], discount @ score.information)


def _reported(uncertain: Uncertain, point: Tensor, covariance: Tensor) -> OperatorEstimate:
    """In the parameters' units, and rounded far below their errors.

    Shards then agree on every digit, although their machines round sums differently.
    """
    errors, found, rows = covariance.diagonal().sqrt(), {}, []
    root = torch.linalg.cholesky((covariance + covariance.T) / 2)
    each = zip(uncertain.parameters.items(), point.tolist(), errors.tolist(), root, strict=True)
    for (name, own), standard, error, row in each:
        std = own.slope(standard) * error
        digits = 1 - math.floor(math.log10(std))
        value = round(own.value(standard), digits)
        found[name] = Estimated(value or 0.0, round(std, digits), error <= DETERMINED)
        rows.append([round(own.slope(standard) * entry, digits) for entry in row.tolist()])
    return OperatorEstimate(found, [list(column) for column in zip(*rows, strict=True)])
