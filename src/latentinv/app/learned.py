"""The learned baselines of a job: their example images, and their networks from the cache."""

import dataclasses
import shutil
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor

from latentinv import baselines
from latentinv.app.building import trusted
from latentinv.app.cache import Cache, Remembered, remembered
from latentinv.app.job import Carried, Job
from latentinv.app.locks import held
from latentinv.app.record import digest
from latentinv.app.schema import Denoising, Leaves, Measured
from latentinv.arrays.tensors import spread_index
from latentinv.baselines import Estimate, NotApplicable, Problem, UNet
from latentinv.data.mixed import central_crops
from latentinv.errors import InputError
from latentinv.priors.denoising.network import Denoiser
from latentinv.priors.denoising.prior import DenoisingPrior
from latentinv.priors.prior import checked_range
from latentinv.priors.trained import load_prior
from latentinv.priors.vae import Affine
from latentinv.training.settings import DENOISING, Means, Settings

LEARNED = ("unet", "dpir")
SUPPLY = "name the prior's training images with dataset=files dataset.path=PATH"
# Where the prior's own examples are not at hand, so many training images tune DPIR.
TUNING_IMAGES = 16


class Learned:
    """Runs `unet` and `dpir`. `training_seconds` has what each unet took, also if it was cached."""

    def __init__(self, job: Job) -> None:
        self.job, self.config = job, job.config
        self.training_seconds: dict[Path, float] = {}
        on_files = self.config.checkpoint and isinstance(self.config.observations, Measured)
        self._carried = bool(on_files) and self.config.named_dataset is None

    def check(self) -> None:
        """Refuse a baseline that has no images to learn from, before anything is inverted."""
        untuned = self.job.denoising and self.config.baseline.dpir.weight != "validation"
        names = [n for n in self.config.baselines if n == "unet" or (n == "dpir" and not untuned)]
        if names and self._carried and not len(self.job.prior.examples):
            raise InputError(
                f"the baseline {names[0]} needs example images, and those of "
                f"{self.config.checkpoint} are not at hand; {SUPPLY}, or use a checkpoint that was "
                "trained with trainer.keep_examples=true"
            )

    def options(self, name: str, problem: Problem) -> dict[str, Any]:
        """The keywords of the baseline of that `name`, whose network is trained if need be."""
        options = {"accelerator": self.config.trainer.accelerator}
        try:
            if name == "unet":
                return options | {"trained": self._unet(problem)}
            return options | {"prior": self._denoiser, "weight": self.config.baseline.dpir.weight}
        except InputError as error:
            # A checkpoint may carry too few examples to set any aside.
            if self._carried and not isinstance(error, NotApplicable):
                raise NotApplicable(f"{error}; {SUPPLY}") from None
            raise

    def estimate(self, name: str, problem: Problem, **options: Any) -> Estimate:
        """Run the baseline with its `options`."""
        if options.get("weight") == "validation" and not len(self.job.prior.examples):
            problem = problem.with_examples(self._tuning_images(problem))
        estimate: Estimate = getattr(baselines, name)(problem, **options)
        if self._carried and (name == "unet" or not self.job.denoising):
            estimate.warnings.append(
                f"It learned from only the {len(self.job.prior.examples)} examples that came with "
                f"the checkpoint, so it is weaker than it could be; {SUPPLY}."
            )
        return estimate

    @cached_property
    def _data(self) -> Remembered:
        if self._carried:
            return Remembered(Carried(self.job.prior))
        named = self.config.named_dataset
        return self.job.dataset if named is None else remembered(named)

    @cached_property
    def _rescaling(self) -> Affine:
        """From the examples' unit to the job's, which differ if the prior was scaled to a scan."""
        config, now = self.config, self.job.prior.units
        if self._carried:
            before = now
        elif isinstance(config.dataset, Leaves):
            before = Affine(0.0, 1.0)
        elif config.checkpoint:
            before = load_prior(config.checkpoint, trusted(config)).units
        else:
            before = self.job.cache.prior().units
        gain = now.scale / before.scale
        return Affine(now.offset - gain * before.offset, gain)

    @property
    def _priors_steps(self) -> int | None:
        """By default, a rival trains for no more steps than the prior did."""
        history = self.job.prior.report["history"]
        return int(history[-1]["step"]) if history else None

    def _tuning_images(self, problem: Problem) -> Tensor:
        images = self._data.images("train")
        picked = [images[n : n + 1][0] for n in spread_index(len(images), TUNING_IMAGES).tolist()]
        crops = self._rescaling(central_crops(picked, max(problem.shape)))
        prior = dataclasses.replace(self._denoiser, reserve=self._denoiser.units.inverse(crops))
        return prior.at(problem.shape).examples

    @cached_property
    def _denoiser(self) -> DenoisingPrior:
        """The job's prior, or else a denoising one that is trained on the same images."""
        from latentinv.training.denoising.train import STEPS_ON_A_SLOW_CPU

        if isinstance(prior := self.job.prior, DenoisingPrior):
            return prior
        steps = self._priors_steps
        brief = steps if steps and steps < STEPS_ON_A_SLOW_CPU else None
        changes = {name: DENOISING[name] for name in ("batch_size", "learning_rate")}
        changes |= {"max_epochs": None, "max_steps": self.config.baseline.dpir.max_steps or brief}
        # With no widths and blocks, the denoiser has its default size.
        model = Denoising.model_construct(target=f"{Denoiser.__module__}.{Denoiser.__name__}")
        trainer = self.config.trainer.model_copy(update=changes)
        config = self.config.model_copy(update={"model": model, "trainer": trainer})
        print("dpir needs a denoising prior for the same examples.", file=sys.stderr)
        # Its curves are not those of the job's prior, so nothing listens to them.
        trained = Cache(config, self._data, lambda row: None).prior()
        assert isinstance(trained, DenoisingPrior)
        offset, gain = self._rescaling.offset, self._rescaling.scale
        units = Affine(offset + gain * trained.units.offset, gain * trained.units.scale)
        return dataclasses.replace(trained, units=units, value_range=prior.value_range)

    def _unet(self, problem: Problem) -> UNet:
        from latentinv.training.unet.train import UNetRecipe

        trainer, wanted = self.config.trainer, self.config.baseline.unet
        shared = trainer.model_dump(include={"shift", "flips", "rotations", "precision", "seed"})
        value_range = checked_range(self._data.dataset.value_range)
        settings = Settings(value_range=value_range, max_steps=wanted.max_steps, **shared)
        means, rescaling = Means(trainer.accelerator), self._rescaling
        given = wanted.stages, (rescaling.offset, rescaling.scale), self._priors_steps
        recipe = UNetRecipe(self._data.images("train"), problem, settings, means, *given)
        name = digest([self._data.fingerprint(recipe.settings), recipe.key])
        home = Path(self.config.cache).expanduser() / f"unet-{name}"
        if not (path := home / "unet.pt").exists():
            with held(home / "lock", f"another job to train {path}"):
                if not path.exists():
                    print(f"Training unet for {recipe.steps:,} steps.", file=sys.stderr)
                    recipe.trained(dataclasses.replace(means, resume=home / "state")).save(path)
                    shutil.rmtree(home / "state")
        trained = UNet.load(path)
        self.training_seconds[path] = trained.report["seconds"]
        return trained
