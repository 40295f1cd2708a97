"""Every choice of an inversion that depends on the problem's size, made once.

No choice depends on the machine's memory, so a seed gives the same posterior on any machine. A plan
that does not fit is refused. None of this needs a trained prior, so a job can ask before it trains.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import torch

from latentinv.diagnostics.convergence import GROUPS
from latentinv.errors import InputError
from latentinv.limits import check_dense, check_pixels, fits, is_large
from latentinv.noise import GaussianNoise
from latentinv.priors.denoising.prior import DenoisingPrior
from latentinv.priors.density import DensityPrior
from latentinv.priors.families import AnyPrior
from latentinv.problem.problem import Problem
from latentinv.samplers import Langevin, Sampler
from latentinv.samplers.base import FEWEST_DRAWS
from latentinv.samplers.target import WIDE
from latentinv.system.memory import require_memory

ALGEBRAS = ("auto", "dense", "factored", "iterative")
# A draw costs far more for a large image, so the chains have half the budget.
LARGE_MAX_DRAWS = 1024
# Up to the first number of measured values, forming S costs less than iterating with it. Up to the
# second it still does if S is stiff, and the matrix then takes at most 2 GiB.
FACTORED_ROWS, STIFF_FACTORED_ROWS = 4096, 16384
# What torch itself and the networks take, on the host or on a GPU.
RUNTIME_BYTES = 2**29
# What the four chains of a denoising prior take at most, for each value of an image.
DENOISING_BYTES = 800
# What the estimates and intervals of one observation take for each value of its image.
ESTIMATE_BYTES = 100


class PriorTraits(NamedTuple):
    """What a plan has to know of the prior. The defaults are those of a trained VAE for one size.

    A denoising prior has no `latent_dim`. A `censored` residual is clipped to the value range.
    """

    latent_dim: int | None
    residual: Literal["local", "global"] | None = "local"
    censored: bool = True
    gaussian_latent: bool = True
    differentiable: bool = True

    @classmethod
    def of(cls, prior: AnyPrior, differentiable: bool = True) -> "PriorTraits":
        if isinstance(prior, DenoisingPrior):
            return cls(None)
        return cls(
            prior.latent_dim,
            "local" if prior.local else None if prior.residual is None else "global",
            censored=prior.local is not None and prior.local.bounded,
            gaussian_latent=not isinstance(prior, DensityPrior),
            differentiable=differentiable,
        )


@dataclass(frozen=True)
class Plan:
    """How an inversion works. `post.plan` and a run's `metrics.json` have the one that was used."""

    algebra: str
    """How S = Γ + A C A' is solved: `dense`, `factored` or `iterative`."""
    likelihood: str
    """`gaussian` integrates the residual out of a linear Gaussian problem. `exact` samples under
    any other likelihood as it is, and `linearised` under a linear Gaussian stand-in for it."""
    block_size: int
    """How many observations are sampled together."""
    image_draws: int
    """How many images are drawn for the intervals of each observation."""
    kept_draws: int
    """How many of them are stored. With none, the posterior draws new ones when it is asked."""
    averaged_latents: int = 0
    """Over how many latent draws the conditional mean is averaged, at most."""
    reference_images: int = 0
    """With how many images the fit check compares, at most."""
    pilot_chains: int = 0
    """The chains of the pass that places the local residual."""
    pilot_draws: int = 0
    """The most draws that each of those chains makes."""
    factor_if_stiff: bool = False
    """Whether the last pass forms S after all, if iterating with it would be slow."""

    @property
    def dense(self) -> bool:
        return self.algebra == "dense"

    def changed(self, counts: Mapping[str, int]) -> "Plan":
        """The same plan with other counts, as a user asked."""
        fixed = ("pilot_chains",) if self.dense else ("pilot_chains", "block_size")
        used = [name for name, value in vars(self).items() if type(value) is int and value]
        allowed = [name for name in used if name not in fixed]
        for name, value in counts.items():
            if name not in allowed:
                raise InputError(f"plan can set {', '.join(allowed)} here, and not {name!r}")
            least = 1 if name == "block_size" else 16
            if type(value) is not int or value < least:
                raise InputError(f"plan's {name} must be an integer of at least {least}")
        return replace(self, **counts)  # type: ignore[arg-type]


def default_sampler(shape: tuple[int, ...]) -> Langevin:
    return Langevin(max_draws=LARGE_MAX_DRAWS) if is_large(shape) else Langevin()


def make_plan(
    problem: Problem,
    prior: PriorTraits,
    sampler: Sampler[Any],
    algebra: str,
    device: torch.device,
    counts: Mapping[str, int] | None = None,
) -> Plan:
    """The plan for a `problem`. Only `algebra="auto"` leaves a choice of the algebra.

    Any other form is used or refused. `counts` replace those that the plan would have.
    """
    if algebra not in ALGEBRAS:
        raise InputError(f"algebra must be one of {', '.join(ALGEBRAS)}, got {algebra!r}")
    if prior.latent_dim is None:
        plan = _denoising_plan(problem, sampler, algebra)
    elif _is_dense(problem, prior, algebra):
        plan = _dense_plan(problem, prior, sampler, device)
    else:
        plan = _matrix_free_plan(problem, prior, sampler, algebra)
    plan = plan.changed(counts or {})
    _require_memory(plan, problem, prior, device)
    return plan


def _denoising_plan(problem: Problem, sampler: Sampler[Any], algebra: str) -> Plan:
    if algebra not in ("auto", "iterative"):
        raise InputError(f"the denoising prior forms no matrix, so algebra cannot be {algebra!r}")
    if type(sampler) is not Langevin or sampler.step_size is not None or not sampler.anneal:
        raise InputError(
            "the denoising prior has its own Langevin dynamics, so it needs sampler=langevin with "
            "the default step_size and anneal"
        )
    # The intervals need no draws here. These serve `interval(of=...)`, and take about 16 MiB.
    draws = _within(2**24 // math.prod(problem.operator.shape), 32, 128)
    likelihood = "gaussian" if problem.linear_gaussian else "linearised"
    return Plan("iterative", likelihood, block_size=1, image_draws=draws, kept_draws=draws)


def _is_dense(problem: Problem, prior: PriorTraits, algebra: str) -> bool:
    """Whether a prior for one size gets matrices over the pixels."""
    shapes = problem.operator.shape, problem.operator.output_shape
    check_pixels(shapes[0])
    if not prior.differentiable and not problem.linear_gaussian:
        raise InputError("with this operator and noise, the decoder must be differentiable")
    if not (prior.differentiable and prior.gaussian_latent):
        needed = "a differentiable decoder" if prior.gaussian_latent else "a prior with a decoder"
        if algebra in ("factored", "iterative"):
            raise InputError(f"algebra={algebra} needs {needed}; use algebra=dense")
        check_dense(*shapes, f"dense algebra, which is the only one without {needed}")
        return True
    if algebra == "dense":
        check_dense(*shapes, "algebra=dense")
        return True
    # With an operator for each observation, no two would share the cost of the decompositions.
    unshared = problem.operator.individual and problem.linear_gaussian
    return algebra == "auto" and fits(*shapes) and not (is_large(shapes[0]) or unshared)


def _dense_plan(
    problem: Problem, prior: PriorTraits, sampler: Sampler[Any], device: torch.device
) -> Plan:
    pixels, latents = math.prod(problem.operator.shape), sampler.chains * sampler.kept
    # Stored draws take about 2 MiB, and are enough for a 95% interval.
    kept = max(2**19 // pixels, 256)
    if not (problem.linear_gaussian and prior.gaussian_latent):
        # Each observation has its own linearisation, and so needs its own reference fits.
        return Plan(
            "dense",
            "exact",
            block_size=_block_size(2**23 // pixels**2, 8, device),
            image_draws=latents,
            kept_draws=kept,
            averaged_latents=latents,
            reference_images=300,
            pilot_chains=sampler.chains,
            pilot_draws=sampler.max_draws,
        )
    # A clipped conditional is dear, so it is averaged over no more latents than are needed.
    averaged = _enough_draws(sampler) if prior.censored else latents
    # A local residual gives each observation matrices of its own.
    fitting = 2**24 // pixels**2 if prior.residual == "local" else 2**17 // pixels
    return Plan(
        "dense",
        "gaussian",
        block_size=_block_size(fitting, 16, device),
        image_draws=max(2 * averaged, 512) if prior.censored else max(averaged, 2048),
        # New draws need the operator's matrix, and only one is stored.
        kept_draws=kept if problem.operator.individual else 0,
        averaged_latents=max(averaged, 256),
        reference_images=1000,
        pilot_chains=sampler.chains,
        # The pilot only places the residual and gives the evidence, so it need not converge.
        pilot_draws=max(sampler.kept // 2, FEWEST_DRAWS) if sampler.steered else sampler.max_draws,
    )


def _matrix_free_plan(
    problem: Problem, prior: PriorTraits, sampler: Sampler[Any], algebra: str
) -> Plan:
    """Each observation is a block, since its chains alone fill the processor."""
    pixels, rows = math.prod(problem.operator.shape), problem.y[0].numel()
    correlated = isinstance(problem.noise, GaussianNoise) and problem.noise.full
    if algebra == "iterative" and correlated:
        raise InputError("algebra=iterative needs uncorrelated noise; use algebra=factored")
    chosen = algebra == "auto" and prior.residual is not None
    factored = algebra == "factored" or correlated or (chosen and rows <= FACTORED_ROWS)
    likelihood = "exact" if prior.residual is None else "linearised"
    # Each draw takes a solve with S. 256 of them give `std` to within 5%.
    draws = max(_within(2**21 // pixels, 256, 2048), _enough_draws(sampler))
    # Few latents mix more slowly for their cost, and chains without gradients far more slowly.
    pilot_draws = (4 if (prior.latent_dim or 0) > WIDE else 16) * (1 if sampler.steered else 16)
    return Plan(
        "factored" if factored else "iterative",
        "gaussian" if problem.linear_gaussian else likelihood,
        block_size=1,
        image_draws=draws,
        kept_draws=min(draws, 512),
        averaged_latents=sampler.chains * sampler.kept,
        # Each takes a descent with the decoder, so these bound its time.
        reference_images=max(2**19 // pixels, 24),
        pilot_chains=_pilot_chains(sampler.chains),
        pilot_draws=min(sampler.max_draws, pilot_draws),
        factor_if_stiff=chosen and not factored and rows <= STIFF_FACTORED_ROWS,
    )


def _pilot_chains(chains: int) -> int:
    """Annealing a large image is the dearest stage, so two chains share the start that one finds.

    Each group keeps at least two, so that a chain that falls behind can be replaced.
    """
    return chains // 2 if chains >= 4 * GROUPS and chains % (2 * GROUPS) == 0 else chains


def _enough_draws(sampler: Sampler[Any]) -> int:
    """So many independent draws leave 0.625 of the Monte Carlo error that the tolerance allows."""
    return round((1.6 / sampler.tolerance) ** 2)


def _within(value: int, least: int, most: int) -> int:
    return min(max(value, least), most)


def own_matrices(pixels: int) -> int:
    """For how many groups at once the dense algebra may hold its matrices, in about 1 GiB."""
    return _power_of_two(2**24 // pixels**2)


def _power_of_two(most: int) -> int:
    return 2 ** (max(most, 1).bit_length() - 1)


def _block_size(fitting: int, most: int, device: torch.device) -> int:
    """A power of two, so that shards can start where blocks do.

    So many observations as are `fitting` take about 2 GiB. A GPU needs many more than `most` to be
    kept busy, and is taken to have 8 GiB.
    """
    if device.type == "cuda":
        fitting, most = 3 * fitting, 8 * most
    return min(_power_of_two(fitting), most)


def stored_bytes(plan: Plan, problem: Problem, prior: PriorTraits) -> int:
    """What the results of all the observations take."""
    pixels, latents = math.prod(problem.operator.shape), 2**13 * (prior.latent_dim or 0)
    kept = plan.kept_draws * (4 if plan.dense else 1)
    return len(problem.y) * ((ESTIMATE_BYTES + kept) * pixels + latents)


def _working_bytes(plan: Plan, pixels: int, rows: int, latent_dim: int | None) -> int:
    if latent_dim is None:
        return DENOISING_BYTES * pixels
    if plan.dense:
        # The two singular value decompositions, in float64.
        return 8 * (4 * pixels**2 + 4 * pixels * rows)
    # S with its eigenvectors for annealing, or the search spaces of the block solves.
    algebra = 48 * rows**2 if plan.algebra == "factored" else 4 * rows * (8 * latent_dim + 3072)
    return 20 * plan.image_draws * pixels + algebra + 200 * latent_dim**2


def host_bytes(plan: Plan, problem: Problem, prior: PriorTraits, device: torch.device) -> int:
    """What an inversion on `device` adds to the host's memory."""
    sizes = math.prod(problem.operator.shape), problem.y[0].numel()
    working = _working_bytes(plan, *sizes, prior.latent_dim) if device.type == "cpu" else 0
    return stored_bytes(plan, problem, prior) + working


def _require_memory(plan: Plan, problem: Problem, prior: PriorTraits, device: torch.device) -> None:
    """The work is done on `device`, and the results are kept in the host's memory."""
    pixels, rows, host = (
        math.prod(problem.operator.shape),
        problem.y[0].numel(),
        torch.device("cpu"),
    )
    working = _working_bytes(plan, pixels, rows, prior.latent_dim)
    subject = (
        f"{len(problem.y)} observations with {rows} values each, of images with {pixels} values "
        f"and with algebra={plan.algebra},"
    )
    if device != host:
        require_memory(RUNTIME_BYTES + working, device, subject)
    require_memory(RUNTIME_BYTES + host_bytes(plan, problem, prior, device), host, subject)
