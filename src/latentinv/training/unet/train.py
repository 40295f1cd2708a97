"""From example images and a problem to the network of the baseline `unet`."""

import math
import time
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from latentinv.arrays.tensors import Array, stream
from latentinv.baselines import Problem, UNet
from latentinv.baselines.simulation import Simulation
from latentinv.baselines.unet import LEVEL, training_problem
from latentinv.baselines.unrolled import Unrolled, log_precision
from latentinv.data.mixed import Examples, shapes_of
from latentinv.data.streamed import Streamed
from latentinv.diagnostics.calibration import uncertain_pixels
from latentinv.errors import InputError, require_positive
from latentinv.priors.denoising.network import Denoiser
from latentinv.priors.vae import Affine
from latentinv.system.fingerprint import fingerprint
from latentinv.training.denoising.train import usual_steps
from latentinv.training.family import family_for
from latentinv.training.fitting import quiet_and_seeded, run_training, training_device
from latentinv.training.settings import DENOISING, Means, Settings
from latentinv.training.train import any_examples
from latentinv.training.unet.examples import Truths
from latentinv.training.unet.module import UNetModule

# Denoising has no use for data-consistency steps, and gets the denoising prior's U-Net. Any other
# problem gets several smaller ones, which together cost as much.
STAGES = 4
SINGLE: dict[str, Any] = {"widths": (48, 64, 96), "blocks": 2}
SEVERAL: dict[str, Any] = {"widths": (32, 48, 64), "blocks": 1}
# A batch has about as many pixels as the denoising prior's. An image with more gets fewer steps.
BATCH_PIXELS, MOST_IMAGES = 2**15, 16
FEWEST_STEPS, EPOCH_STEPS = 1000, 250


def train_unet(
    images: Array | Streamed | Sequence[Array],
    problem: Problem,
    *,
    max_steps: int | None = None,
    stages: int | None = None,
    seed: int = 0,
    accelerator: str = "auto",
    progress: bool = True,
) -> UNet:
    """Train the network that `baselines.unet` takes, for the `problem`'s operator and noise.

    `images` are as for `li.train`, in the unit of the problem. By default it trains for about as
    long as a denoising prior does, with four `stages`, or one for denoising.
    """
    settings = Settings(value_range=problem.value_range, max_steps=max_steps, seed=seed)
    examples, means = any_examples(images), Means(accelerator, 1, progress)
    return UNetRecipe(examples, problem, settings, means, stages).trained(means)


class UNetRecipe:
    """All that determines the network, which `key` hashes apart from the images.

    Of the `settings` it takes the value range, the seed, the precision and `max_steps`, and for
    aligned images the augmentation. `rescaling` leads from the images' unit to the problem's. The
    default number of steps is at `most` so many.
    """

    def __init__(
        self,
        images: Examples,
        problem: Problem,
        settings: Settings,
        means: Means,
        stages: int | None = None,
        rescaling: tuple[float, float] = (0.0, 1.0),
        most: int | None = None,
    ) -> None:
        if not len(images):
            raise InputError("there are no images to train unet on")
        first, shape = shapes_of(images)[0], problem.shape
        self.aligned = first == shape and not family_for(images).denoising
        problem, device = training_problem(problem, self.aligned), training_device(means)
        if (first[0], first[-2] == 1) != (shape[0], shape[-2] == 1):
            raise InputError(f"the operator is for images {shape}, and the examples are {first}")
        self.images, self.rescaling = images, rescaling
        self.simulation = Simulation(problem, device)
        usual_stages = 1 if _is_denoising(self.simulation) else STAGES
        self.stages = usual_stages if stages is None else stages
        require_positive(stages=self.stages)

        pixels, usual = math.prod(problem.shape[1:]), usual_steps(device)
        affordable = max(min(usual, usual * BATCH_PIXELS // pixels), FEWEST_STEPS)
        steps = settings.max_steps or min(affordable, most or affordable)
        self.steps = steps - steps % min(steps, EPOCH_STEPS)
        self.settings = Settings(
            Denoiser,
            value_range=settings.value_range,
            batch_size=min(max(BATCH_PIXELS // pixels, 1), MOST_IMAGES),
            learning_rate=DENOISING["learning_rate"],
            shift=settings.shift,
            flips=settings.flips or not self.aligned,
            rotations=settings.rotations or not self.aligned,
            precision=settings.precision,
            seed=settings.seed,
        )

    @property
    def key(self) -> str:
        parts = self.simulation.signatures, self.simulation.problem.value_range, self.rescaling
        return fingerprint((parts, self.aligned, self.stages, self.steps))[:16]

    def trained(self, means: Means) -> UNet:
        """Train, going on from any work in `means.resume`."""
        began, shape = time.perf_counter(), self.simulation.problem.shape
        data = Truths(self.images, shape, self.aligned, self.settings)
        offset, gain = self.rescaling
        units = Affine(offset + gain * data.units.offset, gain * data.units.scale)
        network = self._untrained(data.held_out, units)
        module = UNetModule(network, self.simulation, units, self.settings, self.steps)
        run_training(module, data, EPOCH_STEPS, means)
        widening = _widening(module, data, next(network.parameters()).device)
        seconds = time.perf_counter() - began
        report = {"steps": self.steps, "seconds": seconds, "history": module.history}
        signatures, std = self.simulation.signatures, self.simulation.camera_std
        return UNet(network.cpu(), units.offset, units.scale, widening, signatures, report, std)

    def _untrained(self, x: Tensor, units: Affine) -> Unrolled:
        """A network whose scales suit the images `x`."""
        mean = x.mean(0) if self.aligned else x.mean((0, 2, 3))[:, None, None]
        size = SINGLE if self.stages == 1 else SEVERAL
        with quiet_and_seeded(self.settings.seed):
            network = Unrolled(mean.shape, x.shape[2] == 1, self.stages, **size)
        levels = [log_precision(system, units) for system in self.simulation.systems]
        network.start.copy_(mean)
        # Smooth images would otherwise make the noise a very large input.
        network.contrast.fill_(max(float(x.diff(dim=-1).square().mean().sqrt()), 0.05))
        network.precisions.copy_(torch.tensor([min(levels), max(levels)]))
        return network


def _is_denoising(simulation: Simulation) -> bool:
    """Whether every pixel is measured on its own, and equally well."""
    return all(
        torch.allclose(own.gram(own.probe), own.precision * own.probe, rtol=1e-3, atol=0)
        for _, own in simulation.problem.with_algebra(matrix_free=True).systems()
    )


@torch.no_grad()
def _widening(module: UNetModule, data: Truths, device: torch.device) -> float:
    """The factor with which the intervals cover 90% of the reserved images' uncertain pixels."""
    generator, needed, counted = stream(module.settings.seed, "calibration"), [], []
    for number, x in enumerate(data.reserve.to(device).split(module.settings.batch_size)):
        mean, below, above = module.reconstructed(x, number, generator)
        needed.append(((mean - x) / below).maximum((x - mean) / above).flatten())
        counted.append(uncertain_pixels(mean, (0, 1) if data.bounded else None).flatten())
    factors, uncertain = torch.cat(needed), torch.cat(counted)
    return float((factors[uncertain] if uncertain.any() else factors).quantile(LEVEL))
