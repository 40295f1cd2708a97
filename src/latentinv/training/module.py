"""The Lightning module that trains the VAE."""

import math
from typing import Any

import torch
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor

from latentinv.arrays.tensors import normal, stream
from latentinv.priors.vae import VAE, Terms
from latentinv.training.augmentation import shifted, turned
from latentinv.training.fitting import TrackedModule
from latentinv.training.schedule import one_cycle
from latentinv.training.settings import Settings

WARM_UP = 0.2
AUGMENTED = 0.8


class VAEModule(TrackedModule):
    """Maximises the ELBO.

    The KL term fades in, since latent units that are given up early never come back. Shifts stop
    before the end, so that the prior settles on the images as they are.
    """

    criterion = "validation_elbo"

    def __init__(self, vae: VAE, settings: Settings, steps: int, scale: float) -> None:
        super().__init__(settings, steps)
        # Densities are reported in the user's unit, of which the networks' unit is `scale`.
        self.jacobian = math.prod(vae.shape) * math.log(scale)
        self.vae = vae
        self._sums = {"training": torch.zeros(3), "validation": torch.zeros(3)}

    def _terms(self, stage: str, batch: Tensor, white: Tensor) -> Terms:
        terms = self.vae.terms(batch, white)
        sums = torch.stack([*terms, torch.ones_like(terms.error)]).detach() * len(batch)
        self._sums[stage] = self._sums[stage].to(sums) + sums
        return terms

    def on_train_epoch_start(self) -> None:
        # Lightning's own count of epochs, which it gives the sampler, slips by one on resuming.
        loader: Any = self.trainer.train_dataloader
        loader.sampler.set_epoch(self.global_step)
        super().on_train_epoch_start()

    def training_step(self, batch: Tensor) -> Tensor:
        done = self.global_step / self.steps
        if self.settings.shift and done < AUGMENTED:
            batch = shifted(batch, self.settings.shift)
        batch = turned(batch, self.settings.flips, self.settings.rotations)
        terms = self._terms(
            "training", batch, batch.new_empty(len(batch), self.vae.latent_dim).normal_()
        )
        return -self.vae.elbo(terms, weight=self.vae.redundancy * min(done / WARM_UP, 1))

    def validation_step(self, batch: Tensor, batch_idx: int) -> None:
        generator = stream(self.settings.seed, "validation", batch_idx, device=self.device)
        self._terms("validation", batch, normal(batch, generator, len(batch), self.vae.latent_dim))

    def on_validation_epoch_end(self) -> None:
        row = {}
        for stage, own in self._sums.items():
            sums = self.trainer.strategy.reduce(own, reduce_op="sum")
            row[f"{stage}_elbo"] = (
                float(self.vae.elbo(Terms(*(sums[:2] / sums[2])))) - self.jacobian
            )
            row[f"{stage}_error"], row[f"{stage}_kl"] = (sums[:2] / sums[2]).tolist()
            own.zero_()
        self.record(row)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        rate = self.settings.learning_rate
        optimiser = torch.optim.AdamW(self.parameters(), rate, weight_decay=0.05, fused=True)
        schedule = one_cycle(optimiser, self.steps)
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}
