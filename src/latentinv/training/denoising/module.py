"""The Lightning module that trains the denoising VAE."""

import torch
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor

from latentinv.arrays.tensors import normal, stream
from latentinv.priors.denoising.bands import split_into_bands
from latentinv.priors.denoising.network import (
    LEAST_NOISE,
    MOST_NOISE,
    USUAL_NOISE,
    Decoded,
    Denoiser,
)
from latentinv.training.fitting import TrackedModule
from latentinv.training.muon import scheduled_muon
from latentinv.training.settings import Settings

VALIDATION_NOISE = (0.02, 0.06, 0.18)
# The variances share the mean's features, and with a larger weight they would cost it sharpness.
VARIANCE_WEIGHT = 0.06


class DenoisingModule(TrackedModule):
    """Fits p(x | z) for z = x + τ ε at all τ. Up to weights, that is a diffusion model's ELBO."""

    criterion = "validation_psnr"

    def __init__(self, denoiser: Denoiser, settings: Settings, steps: int) -> None:
        super().__init__(settings, steps)
        self.denoiser = denoiser.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        # The sum of the loss and of its weights; for validation, also that of the PSNR.
        self._sums = {"training": torch.zeros(2), "validation": torch.zeros(3)}

    def training_step(self, x: Tensor) -> Tensor:
        offset = 0, 0
        if self.global_step % 4 == 0:
            x, offset = _off_the_grid(x, self.denoiser.period)
        # log τ is normal, with one value from each of equally likely intervals.
        shares = (torch.randperm(len(x)) + torch.rand(len(x))) / len(x)
        tau = (USUAL_NOISE * torch.special.ndtri(shares).exp()).clamp(LEAST_NOISE, MOST_NOISE)
        tau = tau.view(-1, 1, 1, 1).to(x)
        loss = _loss(self.denoiser(x + tau * torch.randn_like(x), tau, offset), x, tau)
        self._add("training", loss, torch.ones_like(loss))
        return loss

    def validation_step(self, x: Tensor, batch_idx: int) -> None:
        generator = stream(self.settings.seed, "validation", batch_idx, device=self.device)
        for level in VALIDATION_NOISE:
            tau = torch.full_like(x[:, :1, :1, :1], level)
            decoded = self.denoiser(x + tau * normal(x, generator), tau)
            loss = _loss(decoded, x, tau)
            psnr = -10 * (decoded.mean - x).square().mean((1, 2, 3)).log10().mean()
            self._add("validation", loss * len(x), torch.full_like(loss, len(x)), psnr * len(x))

    def _add(self, stage: str, *values: Tensor) -> None:
        self._sums[stage] = self._sums[stage].to(self.device) + torch.stack(values).detach()

    def on_validation_epoch_end(self) -> None:
        training, validation = (
            self.trainer.strategy.reduce(own, reduce_op="sum") for own in self._sums.values()
        )
        self.record(
            {
                "training_loss": float(training[0] / training[1]),
                "validation_loss": float(validation[0] / validation[1]),
                "validation_psnr": float(validation[2] / validation[1]),
            }
        )
        for own in self._sums.values():
            own.zero_()

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return scheduled_muon(self.denoiser, self.settings.learning_rate, self.steps)


def _loss(decoded: Decoded, x: Tensor, tau: Tensor) -> Tensor:
    """The mean's squared error, and minus the Gaussian log likelihood of that error.

    Only the variances learn from the likelihood, since it would let the mean give up on edges
    (Seitzer et al., arXiv 2203.09168). The squared error grows about as τ to the power 4/3, so
    this weight makes every τ count alike.
    """
    error = decoded.mean - x
    sharpness = 40 * (error.square() * tau ** (-4 / 3)).mean()
    error = error.detach()
    pairs = (error, decoded.variance), (split_into_bands(error), decoded.bands)
    spread = sum((own.square() / variance + variance.log()).mean() for own, variance in pairs)
    return sharpness + VARIANCE_WEIGHT * spread


def _off_the_grid(x: Tensor, period: tuple[int, ...]) -> tuple[Tensor, tuple[int, int]]:
    """Trim the patches and pick an offset, so that the network learns images of every size."""
    trims = [
        int(torch.randint(min(own, (side + 1) // 2), ()))
        for own, side in zip(period, x.shape[2:], strict=True)
    ]
    top, left = (int(torch.randint(own, ())) for own in period)
    return x[..., trims[0] :, trims[1] :], (top, left)
