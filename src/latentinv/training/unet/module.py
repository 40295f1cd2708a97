"""The Lightning module that trains a network on simulated pairs of an image and its data."""

import torch
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor

from latentinv.arrays.tensors import stream
from latentinv.baselines.simulation import Simulation
from latentinv.baselines.unet import LEVEL, ends_in
from latentinv.baselines.unrolled import Interval, Unrolled
from latentinv.diagnostics.calibration import interval_score
from latentinv.priors.vae import Affine
from latentinv.training.fitting import TrackedModule
from latentinv.training.muon import scheduled_muon
from latentinv.training.settings import Settings

# An image stops counting beyond 55 dB, or a blank one would take all of the network's attention.
LEAST_ERROR = 3e-6
# The intervals share the mean's features, and with a larger weight they would cost it sharpness.
INTERVAL_WEIGHT = 0.1


class UNetModule(TrackedModule):
    """Maximises the mean PSNR, which is what the network is judged by.

    Each batch is measured anew, with the operator and the noise of one of the observations.
    """

    criterion = "validation_psnr"

    def __init__(
        self,
        network: Unrolled,
        simulation: Simulation,
        units: Affine,
        settings: Settings,
        steps: int,
    ) -> None:
        super().__init__(settings, steps)
        self.network = network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        # As a module, the map would count among this one's children.
        self.simulation, self._units = simulation, (units.offset, units.scale)
        self._validated: list[Tensor] = []

    def reconstructed(self, x: Tensor, number: int, generator: torch.Generator) -> Interval:
        """The network's output for a measurement of `x` by the system of that `number`."""
        problem, systems = self.simulation.problem, self.simulation.systems
        system, units = systems[number % len(systems)], Affine(*self._units)
        y = self.simulation.measured(units(x.double()), system, generator)
        return self.network(system, y, problem.shape, units, ends_in(problem, units))

    def training_step(self, x: Tensor) -> Tensor:
        mean, below, above = self.reconstructed(x, self.global_step, torch.default_generator)
        error, centre = _error(mean, x), mean.detach()
        # The interval score is the pinball loss of the two quantiles, up to a factor.
        score = interval_score(x, centre - below, centre + above, LEVEL) / error.detach().sqrt()
        return (error.log() + INTERVAL_WEIGHT * score).mean()

    def validation_step(self, x: Tensor, batch_idx: int) -> None:
        generator = stream(self.settings.seed, "validation", batch_idx)
        self._validated.append(_error(self.reconstructed(x, batch_idx, generator).mean, x))

    def on_validation_epoch_end(self) -> None:
        self.record({"validation_psnr": float(-10 * torch.cat(self._validated).log10().mean())})
        self._validated.clear()

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return scheduled_muon(self.network, self.settings.learning_rate, self.steps)


def _error(mean: Tensor, x: Tensor) -> Tensor:
    """Each image's mean squared error (image,)."""
    return (mean - x).square().mean((1, 2, 3)) + LEAST_ERROR
