"""How long an inversion will take and how much memory it needs, known before it starts.

The time is a usual number of steps, times what one step takes here: a few passes of the prior's
network and products with the operator are timed. The weights make no difference to that, so an
untrained network serves. The trials work on copies, with a random stream of their own.

The counts below were fitted to whole inversions, and `scripts/forecasts.py` shows how they hold.
"""

import copy
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from latentinv.arrays.tensors import Array, normal, stream
from latentinv.decoding import Decoder
from latentinv.diagnostics.convergence import GROUPS
from latentinv.inference.denoising.chains import ROUND_DRAWS
from latentinv.inference.denoising.noise_level import STIFFEST
from latentinv.inference.plan import Plan, PriorTraits, default_sampler, host_bytes, make_plan
from latentinv.linalg.spectrum import spectrum_of
from latentinv.noise import GaussianNoise, Noise
from latentinv.operators import ForwardMap, LinearOperator, Uncertain
from latentinv.operators.jacobian import derivative
from latentinv.priors.denoising.decoder import VIEWS
from latentinv.priors.denoising.network import Denoiser
from latentinv.priors.denoising.prior import DenoisingPrior
from latentinv.priors.families import AnyPrior
from latentinv.priors.vae import Affine
from latentinv.problem.checks import checked, prior_for
from latentinv.problem.damping import DampedOperator
from latentinv.problem.grouping import alike_groups
from latentinv.problem.problem import Problem
from latentinv.samplers import Sampler
from latentinv.system.devices import fast_bfloat16, inference_device
from latentinv.system.memory import resident_bytes

# A trial is repeated so often, unless it has taken this long already. Its quickest time counts.
TRIALS, TRIAL_SECONDS = 3, 0.2
# A trial works on at most so many values, and its time is scaled up.
TRIAL_VALUES = 2**16

# A prior for one size: the gradients that each chain takes, in warm-up and in both passes.
DENSE_GRADIENTS, MATRIX_FREE_GRADIENTS = 850, 1000
# The gradients that the fit check of small images takes, once for observations that are alike.
REFERENCE_GRADIENTS = 4000
# The algebra on n x n matrices, in products of two such: for observations that are alike, and for
# each one's local residual.
SHARED_PRODUCTS, OWN_PRODUCTS = 20, 6
# The products with the operator that an iterative solve for one image draw takes.
SOLVE_PRODUCTS = 10

# The denoising prior: the steps of cooling before a round of draws, and how many functions of the
# operator each step applies, at a noise level τ such as most problems get.
COOLING_STEPS, FUNCTIONS, USUAL_TAU = 14, 2.5, 0.06
# Where whole pixels are missing, the chains usually need so many rounds, and elsewhere one.
INPAINTING_ROUNDS = 3
# Where the noise is not Gaussian, or not yet known, it counts as this share of the data's RMS.
USUAL_NOISE = 0.03


class Forecast(NamedTuple):
    """About how many `seconds` an inversion takes, and the most `memory` that the process then
    holds, in bytes. Chains that converge slowly can take several times as long."""

    seconds: float
    memory: int


def forecast(
    y: Array,
    operator: ForwardMap | Uncertain,
    noise: Noise,
    prior: AnyPrior,
    sampler: Sampler[Any] | None = None,
    accelerator: str = "auto",
    algebra: str = "auto",
) -> Forecast:
    """What `invert` would cost with these arguments. It refuses what `invert` would refuse at once.

    An `Uncertain` operator takes a further inversion for each parameter. Those count, and the
    estimation of the parameters does not.
    """
    passes = 1
    if isinstance(operator, Uncertain):
        passes, operator = 1 + len(operator.parameters), operator.at()
    problem, prior = (
        Problem(checked(y, operator, noise), operator, noise),
        prior_for(operator, prior),
    )
    sampler, device = sampler or default_sampler(prior.shape), inference_device(accelerator)
    traits = PriorTraits.of(prior)
    plan = make_plan(problem, traits, sampler, algebra, device)
    seconds = inversion_seconds(problem, traits, network_of(prior), plan, sampler, device)
    return Forecast(passes * seconds, resident_bytes() + host_bytes(plan, problem, traits, device))


def network_of(prior: AnyPrior) -> nn.Module:
    """What a sampler calls at each step."""
    return prior.denoiser if isinstance(prior, DenoisingPrior) else prior.unit_decoder()


@torch.no_grad()
def inversion_seconds(
    problem: Problem,
    prior: PriorTraits,
    network: nn.Module,
    plan: Plan,
    sampler: Sampler[Any],
    device: torch.device,
    noise_known: bool = True,
) -> float:
    """The time for all of a `problem`, under a prior whose decoder or denoiser is `network`."""
    count, pixels = len(problem.y), math.prod(problem.operator.shape)
    if isinstance(network, Denoiser):
        operator = _typical_operator(problem, noise_known, device)
        return count * _denoising_seconds(network, operator, sampler)
    assert prior.latent_dim is not None
    together = min(count, plan.block_size) * sampler.chains
    gradient = _gradient_seconds(network, prior.latent_dim, pixels, together, device)
    groups = len(alike_groups(problem.y, problem.operator, problem.noise))
    products = groups * SHARED_PRODUCTS + count * OWN_PRODUCTS * (prior.residual == "local")
    if plan.dense:
        gradients = count * sampler.chains * DENSE_GRADIENTS + groups * REFERENCE_GRADIENTS
        return gradients * gradient + products * _matrix_product_seconds(pixels, device)
    operator = _typical_operator(problem, noise_known, device)
    x = _random(device, min(max(TRIAL_VALUES // pixels, 1), sampler.chains), pixels)
    product = seconds_of(lambda: operator.adjoint(operator.forward(x)), device) / len(x)
    sampling = count * sampler.chains * MATRIX_FREE_GRADIENTS * (gradient + product)
    if plan.algebra == "factored":
        return sampling + products * _matrix_product_seconds(operator.rows, device)
    return sampling + count * plan.image_draws * SOLVE_PRODUCTS * product


def seconds_of(trial: Callable[[], object], device: torch.device) -> float:
    """The least time of a few calls. The first also fills caches, so there are at least two."""
    times = list[float]()
    while len(times) < 2 or (len(times) < TRIALS and sum(times) < TRIAL_SECONDS):
        start = time.perf_counter()
        trial()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    return min(times)


def _random(device: torch.device, *shape: int) -> Tensor:
    return normal(torch.empty(0, dtype=torch.float32), stream(0, "forecast"), *shape).to(device)


def _gradient_seconds(
    network: nn.Module, latent_dim: int, pixels: int, together: int, device: torch.device
) -> float:
    """For one latent, where so many are decoded `together`."""
    z = _random(device, min(together, max(TRIAL_VALUES // pixels, 2)), latent_dim)
    exact = Decoder(network, device, z)
    decode = exact.approximate or exact

    def trial() -> object:
        images, backward = decode.vjp(z)
        return backward and backward(images)

    return seconds_of(trial, device) / len(z)


def _matrix_product_seconds(side: int, device: torch.device) -> float:
    """For two square matrices in float64."""
    matrix = _random(device, *[min(side, math.isqrt(TRIAL_VALUES))] * 2).double()
    return seconds_of(lambda: matrix @ matrix, device) * (side / len(matrix)) ** 3


def _typical_operator(problem: Problem, noise_known: bool, device: torch.device) -> DampedOperator:
    """The first observation's whitened operator, or a linear Gaussian one of about its cost.

    The prior's unit may not be known yet, so the measurement sets one, in which it shows mid-grey.
    """
    first = problem.alike(torch.arange(1))
    y, operator, noise = first.y, first.operator, first.noise
    grey = 0.5 + 0.1 * _random(torch.device("cpu"), 1, *operator.shape)
    if not isinstance(operator, LinearOperator):
        operator = derivative(operator, grey[0])
    measured, response = (_rms(own) for own in (y, operator(grey)))
    if not (noise_known and first.linear_gaussian and isinstance(noise, GaussianNoise)):
        noise = GaussianNoise(USUAL_NOISE * measured)
    return DampedOperator(y, operator, noise, Affine(0.0, measured / response), device, USUAL_TAU)


def _rms(values: Tensor) -> float:
    return float(values.nan_to_num(0, 0, 0).double().square().mean().sqrt()) or 1.0


def _denoising_seconds(
    denoiser: Denoiser, operator: DampedOperator, sampler: Sampler[Any]
) -> float:
    """For one observation."""
    device, shape = operator.device, operator.operator.shape
    network, probe = _pass_seconds(denoiser, shape, device), _random(device, 1, *shape)

    def times(x: Tensor) -> Tensor:
        return operator.white_adjoint(operator.white_forward(x.flatten(1))).view_as(x)

    spectrum = spectrum_of(times, probe)
    if math.isclose(spectrum.least, spectrum.most, rel_tol=1e-3):
        # White-noise denoising needs no chain.
        return VIEWS * network
    spectrum.resolve(max(max(USUAL_TAU, operator.least_tau) ** -2, spectrum.most / STIFFEST))
    x = _random(device, min(max(TRIAL_VALUES // probe.numel(), 1), GROUPS), *shape)
    function = seconds_of(lambda: spectrum.apply([(spectrum.nodes, x)]), device)
    step = network + (seconds_of(lambda: times(x), device) + FUNCTIONS * function) / len(x)
    draws = min(ROUND_DRAWS * (INPAINTING_ROUNDS if spectrum.local else 1), sampler.max_draws)
    return GROUPS * (COOLING_STEPS * math.ceil(draws / ROUND_DRAWS) + draws) * step


def _pass_seconds(denoiser: Denoiser, shape: tuple[int, ...], device: torch.device) -> float:
    """For one image or volume of this `shape`, from a few crops of it."""
    dtype = torch.bfloat16 if fast_bfloat16(device) else torch.float32
    network = copy.deepcopy(denoiser).to(device, dtype)
    network = network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    crop = TRIAL_VALUES // GROUPS
    most = crop if denoiser.signal else math.isqrt(crop)
    z = _random(device, GROUPS, shape[0], *(min(side, most) for side in shape[-2:]))
    level = torch.full_like(z[:, :1, :1, :1], USUAL_TAU)
    return seconds_of(lambda: network(z, level), device) * math.prod(shape) / z.numel()
