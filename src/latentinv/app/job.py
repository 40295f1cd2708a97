"""The objects that a config describes, built when first asked for."""

import platform
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from latentinv.app.building import build, trusted
from latentinv.app.cache import Cache, Remembered, remembered
from latentinv.app.factories import operator_of
from latentinv.app.folder import UNFINISHED
from latentinv.app.observations import Observations, order_of, read_observations
from latentinv.app.pairing import require_plain_order
from latentinv.app.schema import Choice, Config, Measured, Simulated
from latentinv.baselines import Autoencoder, NotApplicable
from latentinv.data import DataSet
from latentinv.errors import InputError
from latentinv.inference.scoring import simulate
from latentinv.limits import check_dense
from latentinv.noise import GaussianNoise, Noise
from latentinv.operators import ForwardMap, LinearOperator
from latentinv.priors.trained import TrainedPrior, load_prior
from latentinv.reporting.canvas import Album
from latentinv.reporting.tracking import Tracker
from latentinv.tensors import Shape, image_shape, inference_device


class _Carried(DataSet):
    """The examples of a checkpoint, in place of a data set."""

    def __init__(self, prior: TrainedPrior) -> None:
        self.examples, self.value_range = prior.examples, prior.value_range

    def images(self, split: str) -> Tensor:
        return self.examples


class Job:
    """A study asks for `prior` last, so that every other mistake shows before training starts."""

    def __init__(self, config: Config, folder: Path, tracker: Tracker) -> None:
        self.config, self.folder, self.tracker = config, folder, tracker
        self.figures = Album(folder / "figures", "pdf" in config.export)
        self.unfinished = folder / UNFINISHED
        self._prior: TrainedPrior | None = None
        device = inference_device(config.trainer.accelerator)
        name = torch.cuda.get_device_name() if device.type == "cuda" else platform.machine()
        self.hardware = {"device": f"{device.type} ({name})", "threads": torch.get_num_threads()}

    @cached_property
    def cache(self) -> Cache:
        return Cache(self.config, self.dataset, self.tracker.log_epoch)

    @cached_property
    def dataset(self) -> Remembered:
        if self.config.checkpoint and isinstance(self.config.observations, Measured):
            return Remembered(_Carried(self.prior))
        return remembered(self.config.dataset)

    @property
    def simulated(self) -> Simulated:
        if isinstance(self.config.observations, Measured):
            raise InputError("this experiment needs observations=simulated")
        return self.config.observations

    @cached_property
    def truth(self) -> Tensor:
        """The images (observation, *shape) to measure."""
        wanted = self.simulated
        images = self.dataset.images(wanted.split)
        end = (wanted.count - 1) * wanted.step + 1
        if not len(images):
            raise InputError(f"the data set is too small to have a {wanted.split} split")
        if end > len(images):
            raise InputError(
                f"observations.count is {wanted.count}, which needs {end} images, "
                f"and the {wanted.split} split has {len(images)} images"
            )
        if self.config.checkpoint and images.shape[1:] != self.prior.shape:
            raise InputError(
                f"{self.config.checkpoint} is for images {self.prior.shape}, and the data set has "
                f"{tuple(images.shape[1:])}; choose the dataset that it was trained on"
            )
        return images[: end : wanted.step].clone()

    @cached_property
    def shape(self) -> Shape:
        if self.config.checkpoint:
            return self.prior.shape
        return image_shape(self.dataset.images("validation").shape[1:])

    @cached_property
    def operator(self) -> ForwardMap:
        return self._operator(self.config.operator, "operator")

    def _operator(self, choice: Choice, group: str) -> ForwardMap:
        operator, wanted = operator_of(choice, group, self.shape), self.config.observations
        if not operator.mask_count or isinstance(wanted, Measured):
            return operator
        if operator.mask_count < wanted.count:
            raise InputError(
                f"{group} has {operator.mask_count} masks, and observations.count is {wanted.count}"
            )
        return operator.of(torch.arange(wanted.count))

    @cached_property
    def observations(self) -> Observations:
        """All of them: those past `count` in a file, and those of other shards, too."""
        config = self.config
        if isinstance(config.observations, Measured):
            drawn = config.operator.arguments.get("mask", "") is None
            return read_observations(config.observations, self.operator, drawn)
        truth, operator = self.truth, self.operator
        if config.simulation is not None:
            operator = self._operator(config.simulation, "simulation")
            if operator.output_shape != self.operator.output_shape:
                raise InputError(
                    f"simulation gives measurements {operator.output_shape}, "
                    f"and operator {self.operator.output_shape}"
                )
        return Observations(simulate(truth, operator, self.noise, config.seed), truth)

    @cached_property
    def noise(self) -> Noise:
        """As stated, which with `noise.std=auto` is that of the simulation."""
        return self.noise_for(self.operator)

    @property
    def estimates_noise(self) -> bool:
        return self.config.noise.arguments.get("std") == "auto"

    def noise_for(self, operator: ForwardMap) -> Noise:
        wanted, shape = self.config.observations, operator.output_shape
        if isinstance(wanted, Measured):
            y, names = self.observations.y.nan_to_num(0), self.observations.names
        else:
            y, names = torch.zeros(()).expand(wanted.count, *shape), ()
        context = {"shape": shape, "count": len(y), "flattened": order_of(operator), "names": names}
        noise = build(self.config.noise, "noise", **context)
        try:
            noise.check(y)
        except InputError as error:
            raise InputError(f"noise: {error}") from None
        # Levels from a file were paired with the observations when it was read.
        if names and noise.levels(y).any() and not self.config.noise.arguments.get("path"):
            require_plain_order(names, "noise levels")
        return noise

    @property
    def linear_gaussian(self) -> tuple[LinearOperator, GaussianNoise]:
        """The operator and the noise, for a study that can serve no other kind."""
        if isinstance(self.operator, LinearOperator) and isinstance(self.noise, GaussianNoise):
            return self.operator, self.noise
        raise InputError("this experiment needs a linear operator and Gaussian noise")

    @property
    def small_linear_gaussian(self) -> tuple[LinearOperator, GaussianNoise]:
        """The same, for a study that needs the operator's matrix."""
        check_dense(self.shape, self.operator.output_shape, "this experiment")
        return self.linear_gaussian

    @cached_property
    def options(self) -> dict[str, Any]:
        """The keywords of `invert`."""
        config = self.config
        return {
            "sampler": build(config.sampler, "sampler"),
            "seed": config.seed,
            "accelerator": config.trainer.accelerator,
            "algebra": config.algebra,
            "progress": True,
        }

    @property
    def prior(self) -> TrainedPrior:
        """The prior, with its examples wherever they are at hand."""
        if self._prior is not None:
            return self._prior
        config = self.config
        prior = (
            load_prior(config.checkpoint, trusted(config))
            if config.checkpoint
            else self.cache.prior(config.model.latent_dim)
        )
        for row in prior.report["history"]:
            self.tracker.log_epoch(row)
        if config.logger.upload_prior:
            self.tracker.link_prior(prior.digest, prior.save)
        self.prior = prior.with_covariance(config.prior.covariance)
        return self.prior

    @prior.setter
    def prior(self, prior: TrainedPrior) -> None:
        self._prior = prior.with_cached_examples(self.config.cache)
        if self.config.trainer.keep_examples and len(self._prior.examples):
            self._prior.save_examples(self.folder / "prior.ckpt")

    @cached_property
    def tuning_images(self) -> Tensor:
        """What the baselines are tuned on. Draws have a residual, whichever the job uses."""
        return self.prior.with_covariance("global").examples_or_draws()

    @cached_property
    def autoencoder(self) -> Autoencoder:
        if not len(self.dataset.images("train")):
            raise NotApplicable("the checkpoint's examples are not at hand to train it on")
        return self.cache.autoencoder(self.prior)
