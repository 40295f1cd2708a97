"""The objects that a config describes, built when first asked for."""

import dataclasses
import inspect
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from hydra.utils import get_object
from torch import Tensor

from latentinv.app.schema import Choice, Config
from latentinv.baselines import Autoencoder
from latentinv.data import DataSet
from latentinv.errors import InputError
from latentinv.limits import check_operator
from latentinv.noise import GaussianNoise, Noise
from latentinv.operators import ForwardMap, LinearOperator
from latentinv.priors.prior import checked_range
from latentinv.priors.trained import TrainedPrior, load_prior
from latentinv.reporting.tracking import Tracker
from latentinv.tensors import Shape, image_shape, inference_device
from latentinv.training.settings import Settings


def _located(choice: Choice, group: str, **context: Any) -> tuple[Any, dict[str, Any]]:
    """A choice's class or function and its arguments, with the `context` that it asks for."""
    try:
        target = get_object(choice.target)
    except ImportError as error:
        raise InputError(f"{group}._target_: {error}") from None
    signature = inspect.signature(target)
    return target, {name: value for name, value in context.items() if name in signature.parameters}


def build(choice: Choice, group: str, **context: Any) -> Any:
    """Call a choice's target. It also gets those of `context` that its signature names."""
    target, arguments = _located(choice, group, **context)
    arguments |= choice.arguments
    try:
        inspect.signature(target).bind(**arguments)
    except TypeError as error:
        raise InputError(f"{group}: {choice.target} {error}") from None
    try:
        return target(**arguments)
    except InputError as error:
        raise error if group == "study" else InputError(f"{group}: {error}") from None


class Job:
    """A study asks for `prior` last, so that every other mistake shows before training starts."""

    def __init__(self, config: Config, folder: Path, tracker: Tracker) -> None:
        self.config, self.folder, self.tracker = config, folder, tracker
        self.figures = folder / "figures"
        inference_device(config.trainer.accelerator)  # Refuses a GPU that is not there.

    @cached_property
    def dataset(self) -> DataSet:
        return build(self.config.dataset, "dataset")

    @cached_property
    def truth(self) -> Tensor:
        """The images (observation, *shape) to measure."""
        wanted = self.config.observations
        images = self.dataset.images(wanted.split)
        if wanted.count > len(images):
            raise InputError(
                f"observations.count is {wanted.count}, "
                f"and the {wanted.split} split has {len(images)} images"
            )
        if self.config.checkpoint and images.shape[1:] != self.prior.shape:
            raise InputError(
                f"{self.config.checkpoint} is for images {self.prior.shape}, and the data set has "
                f"{tuple(images.shape[1:])}; choose the dataset that it was trained on"
            )
        return images[: wanted.count].clone()

    @cached_property
    def shape(self) -> Shape:
        if self.config.checkpoint:
            return self.prior.shape
        return image_shape(self.dataset.images("validation").shape[1:])

    @cached_property
    def operator(self) -> ForwardMap:
        operator = build(self.config.operator, "operator", shape=self.shape)
        check_operator(operator.shape, operator.output_shape)
        return operator

    @cached_property
    def noise(self) -> Noise:
        return self.noise_for(self.operator)

    def noise_for(self, operator: ForwardMap) -> Noise:
        noise = build(self.config.noise, "noise", shape=operator.output_shape)
        noise.check(torch.zeros(()).expand(self.config.observations.count, *operator.output_shape))
        return noise

    @property
    def linear_gaussian(self) -> tuple[LinearOperator, GaussianNoise]:
        """The operator and the noise, for a study that can serve no other kind."""
        if isinstance(self.operator, LinearOperator) and isinstance(self.noise, GaussianNoise):
            return self.operator, self.noise
        raise InputError("this experiment needs a linear operator and Gaussian noise")

    @cached_property
    def options(self) -> dict[str, Any]:
        """The keywords of `invert`."""
        sampler = build(self.config.sampler, "sampler")
        seed, accelerator = self.config.seed, self.config.trainer.accelerator
        return {"sampler": sampler, "seed": seed, "accelerator": accelerator, "progress": True}

    @cached_property
    def prior(self) -> TrainedPrior:
        given = self.config.checkpoint
        prior = (
            load_prior(Path(given).expanduser())
            if given
            else self.trained(self.config.model.latent_dim)
        )
        for row in prior.report["history"]:
            self.tracker.log_epoch(row)
        prior = prior if self.config.trainer.keep_examples else prior.without_examples()
        return prior.with_covariance(self.config.prior.covariance)

    def _settings(self, **changes: Any) -> Settings:
        model, trainer = self.config.model, self.config.trainer
        settings = Settings(
            architecture=_located(model, "model")[0],
            options=model.model_dump(exclude={"target", "latent_dim", "latent_std"}),
            latent_dim=model.latent_dim,
            latent_std=model.latent_std,
            value_range=checked_range(self.dataset.value_range),
            **trainer.model_dump(exclude={"accelerator", "keep_examples"}),
        )
        return dataclasses.replace(settings, **changes)

    def _home(self, settings: Settings, images: Tensor) -> Path:
        home = Path(self.config.cache).expanduser() / settings.fingerprint(images)
        home.mkdir(parents=True, exist_ok=True)
        return home

    def trained(self, latent_dim: int) -> TrainedPrior:
        """Train at most once for each fingerprint, however many jobs ask at the same time."""
        settings, images = self._settings(latent_dim=latent_dim), self.dataset.images("train")
        home = self._home(settings, images)
        path, state = home / "prior.ckpt", home / "last.ckpt"
        if not path.exists():
            # The system frees this lock when its holder dies.
            with FileLock(home / "lock"):
                if not path.exists():
                    from latentinv.training.train import fit

                    accelerator, listener = self.config.trainer.accelerator, self.tracker.log_epoch
                    fit(images, settings, accelerator, state, True, listener).save(path)
                    state.unlink(missing_ok=True)
                    return load_prior(path)
        print(f"Using the cached prior {path}", file=sys.stderr)
        return load_prior(path)

    @cached_property
    def autoencoder(self) -> Autoencoder:
        """One with the prior's networks, cached like it."""
        from latentinv.training.autoencoder import fit_autoencoder

        vae, images = self.prior.fitted.vae, self.dataset.images("train")
        settings = self._settings(
            architecture=vae.architecture, options=vae.options, latent_dim=vae.latent_dim
        )
        home = self._home(settings, images)
        with FileLock(home / "autoencoder.lock"):
            return fit_autoencoder(images, settings, self.config.trainer.accelerator, True, home)
