"""DPIR: half-quadratic splitting around a denoiser (Zhang et al., arXiv 2008.13751)."""

import torch
from torch import Tensor

from latentinv.arrays.tensors import normal, stream
from latentinv.baselines.choice import Family, Solve, regularised
from latentinv.baselines.problem import Estimate, Problem
from latentinv.baselines.system import System
from latentinv.errors import InputError
from latentinv.linalg.spectrum import spectrum_of
from latentinv.priors.denoising.decoder import TiledDecoder
from latentinv.priors.denoising.network import LEAST_NOISE
from latentinv.priors.denoising.prior import DenoisingPrior

STEPS = 24
FIRST_LEVEL = 0.3
# The paper's weight. It ends at the measurement's noise level, and validation tries larger ones.
WEIGHT = 0.23
ENDINGS = (1, 2, 4)


def dpir(problem: Problem, prior: DenoisingPrior, weight: float | str = "validation") -> Estimate:
    """Alternate between the `prior`'s denoiser, at falling noise levels s, and a fit to the data.

    The fit minimises |A x - y|² + `weight` |x - denoised|² / s², with the misfit in units of the
    noise. `weight` is a number, or `validation`, which also chooses the last level.
    """
    if weight == "morozov":
        raise InputError("dpir's weight must be validation or a number")
    problem, prior = problem.stabilised, prior.at(problem.shape)
    decode, units = TiledDecoder(prior, torch.device("cpu")), prior.units

    def families(system: System) -> dict[str, Family]:
        def times(x: Tensor) -> Tensor:
            return system.back(system.forward(x.flatten(1))).view_as(x) * units.scale**2

        probe = normal(system.data, stream(0, "spectrum"), 1, *problem.shape)
        spectrum = spectrum_of(times, probe)

        def family(ending: int) -> Family:
            last = min(max(ending * max(spectrum.most, 1.0) ** -0.5, LEAST_NOISE), FIRST_LEVEL)
            levels = FIRST_LEVEL * (last / FIRST_LEVEL) ** torch.linspace(0, 1, STEPS)

            def bind(y: Tensor) -> Solve:
                def solve(weights: Tensor) -> Tensor:
                    x = y.new_full((len(y), *problem.shape), prior.grey_level)
                    for view, level in enumerate(levels.tolist()):
                        tie = float(weights[0]) / level**2
                        spectrum.resolve(tie)
                        pull = system.back(y - system.forward(units(x).flatten(1))) * units.scale
                        x = x + spectrum.apply([(1 / (spectrum.nodes + tie), pull.view_as(x))])
                        x = decode(x.float(), level, view).mean.double()
                    return units(x).flatten(1)

                return solve

            return Family(bind, WEIGHT, examples=8)

        return {f"ends at {ending} x the noise": family(ending) for ending in ENDINGS}

    return regularised(problem, weight, families)
