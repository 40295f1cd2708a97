"""All the samplers on one posterior: error against time and against work."""

import time
from typing import Any

import torch
from torch import Tensor

from latentinv import samplers
from latentinv.app.job import Job
from latentinv.arrays.tensors import stream
from latentinv.inference.fixed_size.dense.algebra import latent_posteriors
from latentinv.inference.scoring import simulate
from latentinv.problem.matrices import Measurements
from latentinv.reporting.curves import Panel, curves
from latentinv.results.nested import columns
from latentinv.samplers import Sampler, Target

SAMPLERS: dict[str, type[Sampler[Any]]] = {
    "langevin": samplers.Langevin,
    "hmc": samplers.HMC,
    "mala": samplers.MALA,
    "ula": samplers.ULA,
    "pcn": samplers.PCN,
    "tempered_pcn": samplers.TemperedPCN,
}
REFERENCE = 4


class _Counted(Target):
    """Counts the points at which each observation's likelihood or its gradient is evaluated."""

    def __init__(self, inner: Target) -> None:
        super().__init__(inner.observations, inner.dim, inner.device)
        self.inner, self.count = inner, 0

    def subset(self, index: Tensor) -> Target:
        return _Counted(self.inner.subset(index))

    def log_likelihood(self, z: Tensor) -> Tensor:
        self.count += z.shape[1]
        return self.inner.log_likelihood(z)

    def value_and_gradient(self, z: Tensor) -> tuple[Tensor, Tensor]:
        self.count += z.shape[1]
        return self.inner.value_and_gradient(z)

    def metric(self, z: Tensor) -> Tensor:
        self.count += z.shape[1] * (1 + self.dim)
        return self.inner.metric(z)


@torch.no_grad()
def run(job: Job, evaluations: int) -> dict[str, Any]:
    """Each sampler gets `evaluations` for each observation, warm-up included."""
    (operator, noise), seed = job.small_linear_gaussian, job.config.seed
    y, matrix = simulate(job.truth, operator, noise, seed), operator.dense()
    each = [Measurements(y[i], matrix, noise.of(y, i)) for i in torch.arange(len(y)).split(1)]
    target, chains = latent_posteriors(job.fixed_size_prior, each), job.options["sampler"].chains
    reference = samplers.Langevin(chains=REFERENCE * chains)
    _, _, mean, std = _trace(reference, target, REFERENCE * evaluations, stream(seed, "reference"))[
        -1
    ]
    table = {}
    for name, kind in SAMPLERS.items():
        rows = []
        for count, seconds, *own in _trace(
            kind(chains=chains), target, evaluations, stream(seed, name)
        ):
            error = ((torch.stack(own) - torch.stack([mean, std])) / std).square().mean().sqrt()
            rows.append({"evaluations": count, "seconds": seconds, "error": float(error)})
        table[name] = columns(rows) | {"final_error": rows[-1]["error"]}
    panels = [
        Panel(
            f"Against {title}",
            label,
            "Error of the latent's mean and std, in stds",
            {name: (own[key], own["error"], ".-") for name, own in table.items()},
            "xy",
        )
        for key, title, label in [
            ("seconds", "time", "Seconds"),
            ("evaluations", "work", "Gradients (for pCN, likelihoods)"),
        ]
    ]
    job.figures.save(curves(*panels), "samplers")
    return {"samplers": table}


def _trace(
    sampler: Sampler[Any], posterior: Target, budget: int, generator: torch.Generator
) -> list[tuple[int, float, Tensor, Tensor]]:
    """The work, the time, and the running mean and std (observation, latent) at growing counts."""
    target, start = _Counted(posterior), time.perf_counter()
    state = sampler.warm_up(target, generator, None)
    sums, draws, trace = torch.zeros(2, target.observations, target.dim, dtype=torch.float64), 0, []
    while not draws or target.count < budget:
        for _ in range(max(draws // 2, 1)):
            state, record = sampler.draw(target, state, generator)
            sums += torch.stack([record.z, record.z.square()]).mean(2)
            draws += 1
            if target.count >= budget:
                break
        mean, square = sums / draws
        trace.append((target.count, time.perf_counter() - start, mean, (square - mean**2).sqrt()))
    return trace
