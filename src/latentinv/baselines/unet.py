"""A network that was trained for one operator and its noise, with calibrated pixel intervals.

The intervals are quantile regression, scaled on held-out images (Angelopoulos et al., arXiv
2202.05265).
"""

import copy
import math
from dataclasses import dataclass, fields
from pathlib import Path
from statistics import NormalDist
from typing import Any, Self

import torch
from torch import Tensor

from latentinv.arrays.tensors import is_volume
from latentinv.baselines.problem import Estimate, NotApplicable, Problem
from latentinv.baselines.simulation import Simulation, on_patches
from latentinv.baselines.system import System
from latentinv.baselines.unrolled import Interval, Unrolled
from latentinv.errors import InputError
from latentinv.limits import MOST_PIXELS
from latentinv.priors.checkpoint import refuse_foreign
from latentinv.priors.vae import Affine
from latentinv.system.checkpointing import load_intact, save_plain
from latentinv.system.devices import inference_device

FORMAT = 1
LEVEL = 0.9
# Images go through the network together, up to so many values.
BATCH_VALUES = 2**16


@dataclass(frozen=True, repr=False, eq=False)
class UNet:
    """What `li.train_unet` returns. The user's images are `offset` + `scale` times the network's.

    `widening` is the factor that calibrated its intervals, and `signatures` identify what it was
    trained for. `report` has the training's `steps`, `seconds` and `history`. A camera's frames
    were divided by `camera_std`.
    """

    network: Unrolled
    offset: float
    scale: float
    widening: float
    signatures: list[str]
    report: dict[str, Any]
    camera_std: float

    def save(self, path: str | Path) -> None:
        path = Path(path).expanduser()
        refuse_foreign(path, self.load)
        content = {part.name: getattr(self, part.name) for part in fields(self)}
        content |= {"network": self.network.state_dict(), "options": self.network.options}
        save_plain(content | {"unet": FORMAT}, path)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read what `save` wrote. No code in the file is run."""
        content = load_intact(Path(path).expanduser(), device="cpu")
        if not isinstance(content, dict) or content.pop("unet", None) != FORMAT:
            raise InputError(f"{path} is missing or damaged, or UNet.save did not write it")
        with torch.random.fork_rng(devices=[]):
            network = Unrolled(**content.pop("options"))
        network.load_state_dict(content.pop("network"))
        return cls(network.eval().requires_grad_(False), **content)


def training_problem(problem: Problem, aligned: bool) -> Problem:
    """What the network is trained on. Only aligned images need their whole size for that."""
    if is_volume(problem.shape):
        raise NotApplicable("unet serves images and signals, and not volumes")
    problem = problem if aligned else on_patches(problem)
    if math.prod(problem.shape) > MOST_PIXELS:
        raise NotApplicable(
            f"with this operator unet trains on whole images, of at most {MOST_PIXELS:,} values"
        )
    return problem


@torch.no_grad()
def reconstructed(
    network: Unrolled, problem: Problem, system: System, y: Tensor, units: Affine
) -> Interval:
    """The network's output for the data `y` (image, row), in its own unit."""
    count = max(BATCH_VALUES // math.prod(problem.shape), 1)
    given = problem.shape, units, ends_in(problem, units)
    parts = [network(system, own, *given) for own in y.split(count)]
    return Interval(*map(torch.cat, zip(*parts, strict=True)))


def ends_in(problem: Problem, units: Affine) -> list[float]:
    """The problem's value range in the network's unit."""
    ends = torch.tensor(problem.value_range or (-math.inf, math.inf), dtype=torch.float64)
    return units.inverse(ends).tolist()


def unet(problem: Problem, trained: UNet, accelerator: str = "auto") -> Estimate:
    """Reconstruct with a network from `li.train_unet`, which must be for this operator and noise.

    `std` is that of a Gaussian whose 90% interval is as wide as the network's.
    """
    device, units = inference_device(accelerator), Affine(trained.offset, trained.scale)
    aligned = trained.network.start[0].numel() > 1
    needed = Simulation(training_problem(problem, aligned), device, trained.camera_std).signatures
    if not set(needed) <= set(trained.signatures):
        raise InputError(
            "this unet was trained for another operator, noise or image size, and its intervals "
            "would not hold; give this problem to li.train_unet"
        )
    network = copy.deepcopy(trained.network).to(device)
    simulation = Simulation(problem, device, trained.camera_std)
    parts = [reconstructed(network, problem, own, own.data, units) for own in simulation.systems]
    order = torch.cat(simulation.problem.groups).argsort()
    x, below, above = (torch.cat(own).cpu().double()[order] for own in zip(*parts, strict=True))
    mean, lower, upper = (
        problem.images(units(own))
        for own in (x, x - trained.widening * below, x + trained.widening * above)
    )
    std = (upper - lower) / (2 * NormalDist().inv_cdf((1 + LEVEL) / 2))
    stages = len(network.stages)
    chosen = {"variant": f"{stages} stage{'s' * (stages > 1)}, {trained.report['steps']} steps"}
    return Estimate(mean, std, lower, upper, chosen=chosen)
