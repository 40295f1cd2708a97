"""What a baseline is given, and what it returns."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from latentinv.arrays.tensors import Array, finite_tensor
from latentinv.baselines.camera import weighted
from latentinv.baselines.system import DenseSystem, FreeSystem, System
from latentinv.errors import InputError
from latentinv.inference.scoring import Score, score_images
from latentinv.inference.truth import true_images
from latentinv.limits import DENSE_PIXELS, fits
from latentinv.noise import CameraNoise, GaussianNoise, Noise
from latentinv.noise.stabilising import Stabiliser, plausible_range
from latentinv.operators import ForwardMap, Identity, LinearOperator
from latentinv.priors.prior import checked_range
from latentinv.priors.vae import Affine
from latentinv.problem.checks import checked
from latentinv.problem.grouping import alike_groups
from latentinv.problem.matrices import Measurements

KEPT_ENTRIES = 2**25
# By default, an iterative solve on an image past the dense limit ends once its steps have passed
# over so many values, but not before so many steps.
MOST_WORK, FEWEST_STEPS = 2**24, 200
# A decomposition of up to this rank takes a few seconds, which many steps with it repay.
QUICK_RANK = 2048


class NotApplicable(InputError):
    """The baseline does not serve this operator or noise."""


@dataclass(frozen=True)
class Estimate:
    """`mean` is (observation, *shape), as are `std` and the 90% bounds where the method has them.

    `parameter` (observation,) is the strength of the regularisation, `misfit` (observation,) the
    mean squared whitened residual before any clipping, and `chosen` how the parameter was found.
    """

    mean: Tensor
    std: Tensor | None = None
    lower: Tensor | None = None
    upper: Tensor | None = None
    parameter: Tensor | None = None
    misfit: Tensor | None = None
    chosen: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def score(
        self,
        truth: Array,
        value_range: Sequence[float] | None = None,
        shapes: Tensor | None = None,
    ) -> Score:
        """The figures that `li.score` gives for a posterior. Padded images need their `shapes`."""
        whole = torch.tensor(self.mean.shape[1:]).expand(len(self.mean), -1)
        truth = true_images(truth, whole if shapes is None else shapes)
        bounds = {}
        if self.lower is not None and self.upper is not None:
            bounds[0.9] = self.lower, self.upper
        return score_images(self.mean, truth, checked_range(value_range), bounds, shapes)


class Problem:
    """Measurements `y`, with all that a baseline may know. It shares its set-up between them.

    `examples` (image, *shape) serve for tuning, and must not include the images behind `y`.
    `matrix_free` is chosen by the operator's size unless it is given. `most_steps` trades
    digits for time: each iterative solve of `tikhonov` and `tv` ends after so many steps. Past the
    dense limit it has a default, which falls with the images' size to 200.
    """

    def __init__(
        self,
        y: Array,
        operator: ForwardMap,
        noise: Noise,
        examples: Array | None = None,
        value_range: Sequence[float] | None = None,
        seed: int = 0,
        matrix_free: bool | None = None,
        most_steps: int | None = None,
    ) -> None:
        self.y = checked(y, operator, noise)
        self.camera = (self.y, noise) if isinstance(noise, CameraNoise) else None
        self._restored: Callable[[Tensor], Tensor] = lambda x: x
        if self.camera:
            self.y, noise = weighted(*self.camera)
        if not isinstance(operator, LinearOperator) or not isinstance(noise, GaussianNoise):
            raise NotApplicable(
                "baselines need a linear operator, and Gaussian noise or a camera's"
            )
        self.operator, self.noise, self.shape, self.seed = operator, noise, operator.shape, seed
        self.value_range = checked_range(value_range)
        self.examples = torch.empty(0, *self.shape)
        if examples is not None:
            self.examples = finite_tensor(examples, "examples").cpu()
        if self.examples.shape[1:] != self.shape:
            raise InputError(
                f"examples must be images {self.shape}, got {tuple(self.examples.shape)}"
            )
        small = fits(self.shape, operator.output_shape)
        self.matrix_free = not small if matrix_free is None else matrix_free
        self.most_steps = most_steps
        if not most_steps and (values := math.prod(self.shape)) > DENSE_PIXELS:
            self.most_steps = max(MOST_WORK // values, FEWEST_STEPS)
        self._kept: dict[int, System] = {}
        self.groups = alike_groups(self.y, operator, noise)

    def _changed(self, **attributes: Any) -> Self:
        other = copy.copy(self)
        vars(other).pop("stabilised", None)
        vars(other).update(attributes)
        return other

    def with_examples(self, examples: Tensor) -> Self:
        return self._changed(examples=examples)

    def with_algebra(self, matrix_free: bool) -> Self:
        same = matrix_free == self.matrix_free
        return self if same else self._changed(matrix_free=matrix_free, _kept={})

    @property
    def for_many_steps(self) -> Self:
        """With a matrix only where one quick decomposition serves all data-consistency steps."""
        rank = min(math.prod(self.shape), self.y[0].numel())
        return self.with_algebra(self.matrix_free or len(self.groups) > 1 or rank > QUICK_RANK)

    @cached_property
    def stabilised(self) -> "Problem":
        """A camera's denoising after the generalised Anscombe transform; any other problem itself.

        It suits methods that have learned nothing of the images' contrast. Its `images` are
        transformed back.
        """
        if self.camera is None or type(self.operator) is not Identity:
            return self
        y, noise = self.camera
        ends = self.value_range or plausible_range(y, noise)
        stabiliser = Stabiliser(noise, *ends, ends)
        low, high = stabiliser.expected(torch.tensor(ends, dtype=torch.float64)).tolist()
        gaussian = GaussianNoise(stabiliser.std * noise.correlation.peak**0.5)
        rest = stabiliser(self.examples + noise.offset), (low, high), self.seed, self.matrix_free
        other = Problem(stabiliser(y), self.operator, gaussian, *rest, self.most_steps)
        other._restored = stabiliser.restored
        return other

    @cached_property
    def _measurements(self) -> Measurements:
        return Measurements.of(self.y, self.operator, self.noise)

    def systems(self) -> Iterator[tuple[Tensor, System]]:
        """Each set of observations that share their noise: its indices and its system."""
        for number, index in enumerate(self.groups):
            system = self._kept.get(number) or self.system(index, torch.device("cpu"))
            if len(self._kept) * self.y[0].numel() * math.prod(self.shape) < KEPT_ENTRIES:
                self._kept[number] = system
            yield index, system

    def system(self, index: Tensor, device: torch.device) -> System:
        """That of one of the `groups`."""
        own = self.y[index], self.operator.of(index[:1]), self.noise.of(self.y, index[:1])
        if self.matrix_free:
            return FreeSystem(*own, device)
        if self.operator.individual:
            measurements, index = Measurements.of(*own), torch.arange(1)
        else:
            measurements = self._measurements
        return DenseSystem(measurements.whitened(index, Affine(0, 1), device))

    def gather(self, solve: Callable[[System], dict[str, Tensor]]) -> dict[str, Tensor]:
        """Solve every system, and put the results in the order of the observations."""
        found = [solve(system) for _, system in self.systems()]
        order = torch.cat(self.groups).argsort()
        return {name: torch.cat([part[name] for part in found])[order] for name in found[0]}

    def clip(self, x: Tensor) -> Tensor:
        return x if self.value_range is None else x.clamp(*self.value_range)

    def images(self, flat: Tensor) -> Tensor:
        """(observation, pixel) as images within the value range."""
        return self._restored(self.clip(flat)).to(self.y.dtype).reshape(-1, *self.shape)
