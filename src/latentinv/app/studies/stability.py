"""Well-posedness: the posterior moves at most linearly with the data and with the forward map."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from latentinv.app.job import Job
from latentinv.arrays.tensors import normal, stream
from latentinv.diagnostics.hellinger import Distance, distance
from latentinv.inference.fixed_size.dense.algebra import latent_posteriors
from latentinv.inference.scoring import simulate
from latentinv.noise import GaussianNoise
from latentinv.priors.prior import Prior
from latentinv.problem.matrices import Measurements
from latentinv.problem.whitening import Whitening
from latentinv.reporting.curves import Panel, curves
from latentinv.samplers import Target

TOY_NOISE = 0.5


class _Banana(nn.Module):
    def forward(self, z: Tensor) -> Tensor:
        return torch.stack([z[:, 0] / 2, z[:, 1] + z[:, 0].square()], 1)


@torch.no_grad()
def run(job: Job, sizes: list[float]) -> dict[str, Any]:
    """Each θ of `sizes` is the norm of a change in the measurement, in units of the noise."""
    truth, (operator, noise) = job.truth[:1].double(), job.small_linear_gaussian
    y, matrix = simulate(truth, operator, noise, job.config.seed).flatten(1), operator.dense()
    generator, root = (
        stream(job.config.seed, "stability"),
        noise.factor((1, *operator.output_shape)),
    )
    flat = GaussianNoise(covariance=root @ root.T) if noise.full else GaussianNoise(root)

    def unit(change: Tensor, effect: Tensor) -> Tensor:
        return change / Whitening(y, flat, y.device)(effect.view(1, -1)).norm()

    push, bend = normal(y, generator), normal(matrix, generator)
    push, bend = unit(push, push), unit(bend, bend @ truth.flatten())
    found = {
        "gaussian": _checked(job, sizes, nn.Identity(), _closed_form),
        "quadrature": _checked(job, sizes, _Banana(), _quadrature),
    }
    changes: dict[str, Callable[[float], Measurements]] = {
        "data": lambda size: Measurements(y + size * push, matrix, flat),
        "forward_map": lambda size: Measurements(y, matrix + size * bend, flat),
    }
    for name, changed in changes.items():
        target = latent_posteriors(job.fixed_size_prior, [changed(size) for size in [0, *sizes]])
        distances = _distances(job, target)
        found[name] = {key: [getattr(d, key) for d in distances] for key in Distance._fields}
    job.figures.save(_figure(sizes, found), "stability")
    summary: dict[str, Any] = {"sizes": sizes}
    for name in changes:
        slopes = [d / size for d, size in zip(found[name]["hellinger"], sizes, strict=True)]
        summary[name] = found[name] | {"lipschitz": max(slopes)}
    for name in "gaussian", "quadrature":
        pairs = zip(found[name]["hellinger"], found[name]["exact"], strict=True)
        summary[name] = found[name] | {"worst_error": max(abs(a / b - 1) for a, b in pairs)}
    return {"stability": summary}


def _distances(job: Job, target: Target) -> list[Distance]:
    """From the first posterior of `target` to each of the others."""
    z = job.options["sampler"].run(target, stream(job.config.seed, "draws")).z.flatten(1, 2)
    found = []
    for other in range(1, target.observations):
        pooled = torch.cat([z[0], z[other]])
        values = target.subset(torch.tensor([0, other])).log_likelihood(pooled.expand(2, -1, -1))
        found.append(distance(pooled, values[1] - values[0]))
    return found


def _checked(
    job: Job, sizes: list[float], decoder: nn.Module, exact: Callable[[Target, float], float]
) -> dict[str, list[float]]:
    """The estimate and the exact distance, where x = decoder(z) in the plane is seen directly."""
    y, push = torch.tensor([[0.2, 1.0]]), TOY_NOISE * torch.tensor([0.6, 0.8])
    noise, matrix = GaussianNoise(TOY_NOISE), torch.eye(2, dtype=torch.float64)
    problems = [Measurements(y + size * push, matrix, noise) for size in [0, *sizes]]
    target = latent_posteriors(Prior(decoder, 2, (1, 1, 2), residual=None), problems)
    pairs = [(target.subset(torch.tensor([0, 1 + i])), size) for i, size in enumerate(sizes)]
    return {
        "hellinger": [found.hellinger for found in _distances(job, target)],
        "exact": [exact(*pair) for pair in pairs],
    }


def _closed_form(pair: Target, size: float) -> float:
    """Equal covariances give d² = 1 - exp(-m² / 8), with m the means' Mahalanobis distance."""
    return float((-torch.tensor(-(size**2) / (1 + TOY_NOISE**2) / 8).expm1()).sqrt())


def _quadrature(pair: Target, size: float) -> float:
    axis = torch.linspace(-8, 8, 401)
    z = torch.cartesian_prod(axis, axis).expand(2, -1, -1)
    roots = (pair.log_likelihood(z).double() - z.square().sum(-1) / 2).softmax(1).sqrt()
    return float(((roots[0] - roots[1]).square().sum() / 2).sqrt())


def _figure(sizes: list[float], found: dict[str, dict[str, list[float]]]) -> Any:
    checks, growth, shifts = {}, {}, {}
    for number, name in enumerate(["gaussian", "quadrature"]):
        checks[f"{name}, exact"] = (sizes, found[name]["exact"], f"C{number}-")
        checks[f"{name}, estimate"] = (sizes, found[name]["hellinger"], f"C{number}o")
    for number, name in enumerate(["data", "forward_map"]):
        label, own = name.replace("_", " "), found[name]
        growth[label] = (sizes, own["hellinger"], f"C{number}o-")
        shifts[f"{label}, bound"] = (sizes, own["bound"], f"C{number}--")
        shifts[f"{label}, shift"] = (sizes, own["shift"], f"C{number}o-")
    slope = found["data"]["hellinger"][0] / sizes[0]
    growth["linear in θ"] = (sizes, [slope * size for size in sizes], "k:")
    return curves(
        Panel("The estimator", "θ", "Hellinger distance", checks, "xy"),
        Panel("The trained prior", "θ", "Hellinger distance", growth, "xy"),
        Panel("The latent's mean", "θ", "Distance", shifts, "xy"),
    )
