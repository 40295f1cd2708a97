"""Simulating measurements like a problem's, to train a network on."""

import math
from functools import cached_property

import torch
from torch import Tensor

from latentinv.arrays.tensors import normal
from latentinv.baselines.problem import Problem
from latentinv.baselines.system import System
from latentinv.noise import GaussianNoise
from latentinv.operators import Blur, Downsampling, Identity, LinearOperator

# A patch has so many pixels a side, or so many values of a signal, and spans three kernels.
PATCH, SIGNAL_PATCH = 64, 512


class Simulation:
    """The `systems` of a problem's sets of alike observations, on a `device`.

    A camera's noise depends on the image, so its values are weighted evenly here, and simulated
    with the camera's own noise. A network learns the rest. The weight is 1 / `camera_std`, which by
    default is the noise at the frames' mean.
    """

    def __init__(
        self, problem: Problem, device: torch.device, camera_std: float | None = None
    ) -> None:
        self.camera, self.device = problem.camera and problem.camera[1], device
        self.camera_std = 1.0
        if problem.camera:
            y, camera = problem.camera
            # As a power of two, the level is the same for other frames of the kind.
            variance = float(camera.variance(y.double().nanmean() - camera.offset))
            self.camera_std = camera_std or 2.0 ** round(math.log2(variance) / 2)
            given = y - camera.offset, problem.operator, GaussianNoise(self.camera_std)
            problem = Problem(*given, value_range=problem.value_range, matrix_free=True)
        self.problem = problem.for_many_steps

    @cached_property
    def systems(self) -> list[System]:
        return [self.problem.system(index, self.device) for index in self.problem.groups]

    def measured(self, x: Tensor, system: System, generator: torch.Generator) -> Tensor:
        """Whitened data (image, row) of `x` (image, *shape). The `generator` is on the CPU."""
        clean = system.forward(x.flatten(1).double())
        if self.camera is None:
            return clean + normal(clean.cpu(), generator).to(clean)
        frames = self.camera_std * clean.view(len(x), *self.problem.operator.output_shape).cpu()
        y = self.camera.sample(frames, generator) - self.camera.offset
        return y.flatten(1).to(clean) / self.camera_std

    @cached_property
    def signatures(self) -> list[str]:
        """Texts that identify the operators with their noise, by the response to a random image."""
        found = set()
        for _, system in self.problem.with_algebra(matrix_free=True).systems():
            probe, image = system.probe, system.gram(system.probe)
            sums = ((image * own).sum() for own in (probe, probe.roll(1), image))
            numbers = " ".join(f"{float(own):.6e}" for own in sums)
            found.add(f"{self.problem.shape} {numbers} {self.camera}")
        return sorted(found)


def on_patches(problem: Problem) -> Problem:
    """The same kind of measurement of a small image, if it is the same all over the image.

    A convolutional network that is trained on that serves every size, and sees more images in a
    step. Any other problem is returned as it is.
    """
    y, noise = problem.camera or (problem.y, problem.noise)
    even = problem.camera or (not problem.noise.full and len(problem.noise.root.unique()) == 1)
    if not even or y.isnan().any() or (operator := _smaller(problem.operator)) is None:
        return problem
    # Only a camera's level is read from the values.
    blank = y.double().mean().expand(1, *operator.output_shape)
    noise = noise if problem.camera else GaussianNoise(problem.noise.root.max())
    return Problem(blank, operator, noise, value_range=problem.value_range, matrix_free=True)


def _smaller(operator: LinearOperator) -> LinearOperator | None:
    def patch(reach: int, stride: int) -> tuple[int, ...]:
        channels, height, width = operator.shape
        side = stride * math.ceil(max(SIGNAL_PATCH if height == 1 else PATCH, 3 * reach) / stride)
        return channels, min(height, side), min(width, side)

    if type(operator) is Identity:
        return Identity(patch(1, 1))
    if type(operator) is Downsampling and isinstance(factor := operator.factor, int):
        return Downsampling(patch(factor, factor), factor)
    if type(operator) is Blur:
        shape = patch(max(operator.kernel.shape[-2:]), operator.stride)
        return Blur(shape, None, operator.kernel, operator.boundary, operator.stride)
    return None
