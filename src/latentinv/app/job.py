"""The objects that a config describes, built when first asked for."""

import platform
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from latentinv.app.batches import (
    Batch,
    first_that_fits,
    measured_batches,
    noise_of,
    simulated_batches,
    simulated_operator,
)
from latentinv.app.building import build, trusted
from latentinv.app.cache import Cache, Remembered, remembered
from latentinv.app.family import check_family, is_denoising
from latentinv.app.folder import UNFINISHED
from latentinv.app.instruments.camera import calibrated
from latentinv.app.instruments.ct import scan_batch
from latentinv.app.instruments.mri_scans import measured_scans, simulated_scans
from latentinv.app.leaves import UsersUnit, leaf_channels, leaves_in
from latentinv.app.observations import Observations
from latentinv.app.schema import Config, Leaves, Measured, Simulated, has_coils
from latentinv.app.shapes import Kind, candidate_shapes
from latentinv.app.unknowns import at_start, unknowns_of
from latentinv.arrays.tensors import Shape, image_shape
from latentinv.baselines import Autoencoder, NotApplicable
from latentinv.data import DataSet
from latentinv.data.arrays import files_at
from latentinv.data.files import all_images
from latentinv.data.mixed import Examples, shapes_of
from latentinv.errors import InputError
from latentinv.limits import check_dense, check_pixels
from latentinv.noise import GaussianNoise, Noise
from latentinv.operators import ForwardMap, LinearOperator
from latentinv.priors.denoising.prior import DenoisingPrior
from latentinv.priors.trained import TrainedPrior, load_prior
from latentinv.problem.checks import ANY_SIZE
from latentinv.reporting.canvas import Album
from latentinv.reporting.tracking import Tracker
from latentinv.results.export import check_formats
from latentinv.system.devices import inference_device


class Carried(DataSet):
    """The examples of a checkpoint, in place of a data set."""

    def __init__(self, prior: TrainedPrior | DenoisingPrior) -> None:
        self.examples, self.value_range = prior.examples, prior.value_range

    def images(self, split: str) -> Tensor:
        return self.examples


class Job:
    """A study asks for `prior` last, so that every other mistake shows before training starts.

    `batches` serves both families of prior. `shape`, `truth`, `operator`, `observations` and
    `noise` are for images of one size. `reason` is why `model=auto` chose the family, if it did.
    """

    def __init__(
        self, config: Config, folder: Path, tracker: Tracker, reason: str | None = None
    ) -> None:
        self.unknowns = unknowns_of(config)
        config = at_start(config, self.unknowns)
        self.config, self.folder, self.tracker, self.reason = config, folder, tracker, reason
        self.denoising = is_denoising(config)
        check_family(config, self.denoising)
        check_formats(config.export)
        self.figures = Album(folder / "figures", "pdf" in config.export)
        self.unfinished = folder / UNFINISHED
        self._prior: TrainedPrior | DenoisingPrior | None = None
        self.checked: list[Batch] = []
        """This shard's batches, once the opening plan has checked them."""
        device = inference_device(config.trainer.accelerator)
        name = torch.cuda.get_device_name() if device.type == "cuda" else platform.machine()
        self.hardware: dict[str, Any] = {
            "device": f"{device.type} ({name})",
            "threads": torch.get_num_threads(),
        }

    @cached_property
    def cache(self) -> Cache:
        return Cache(self.config, self.dataset, self.tracker.log_epoch)

    @cached_property
    def dataset(self) -> Remembered:
        """What the prior is trained on. Dead leaves are then in [0, 1], whatever the unit."""
        config = self.config
        if config.checkpoint and isinstance(config.observations, Measured):
            return Remembered(Carried(self.prior))
        if isinstance(config.dataset, Leaves):
            return leaves_in(config.dataset, self._kind.channels, (0.0, 1.0))
        return remembered(config.dataset)

    @cached_property
    def _kind(self) -> Kind:
        return self._examples_kind()._replace(volume=self.config.volumes)

    def _examples_kind(self) -> Kind:
        if self.config.checkpoint:
            return Kind.of(self.prior.shape)
        if isinstance(self.config.dataset, Leaves):
            return Kind(leaf_channels(self.config, self.config.dataset), False)
        return Kind.of(self.dataset.shape or shapes_of(self.dataset.images("train"))[0])

    @property
    def simulated(self) -> Simulated:
        if isinstance(self.config.observations, Measured):
            raise InputError("this experiment needs observations=simulated")
        return self.config.observations

    def _split(self) -> Examples:
        """The images that `observations=simulated` picks from."""
        config, split = self.config, self.simulated.split
        if not isinstance(leaves := config.dataset, Leaves):
            return self.dataset.images(split)
        if leaves.test_path and split == "test":
            return all_images(leaves.test_path, leaves.key, leaves.spatial_dims)
        ends: Sequence[float] | None = self.prior.value_range if config.checkpoint else None
        ends = ends if leaves.value_range == "auto" else leaves.value_range
        return leaves_in(leaves, self._kind.channels, ends or (0.0, 1.0)).images(split)

    @cached_property
    def _truths(self) -> Sequence[Tensor]:
        wanted, images = self.simulated, self._split()
        end = (wanted.count - 1) * wanted.step + 1
        if not len(images):
            raise InputError(f"the data set is too small to have a {wanted.split} split")
        if end > len(images):
            raise InputError(
                f"observations.count is {wanted.count}, which needs {end} images, "
                f"and the {wanted.split} split has {len(images)} images"
            )
        truths = list(images[: end : wanted.step])
        for shape in dict.fromkeys(shapes_of(truths)):
            if self.denoising:
                self._kind.require(shape, f"an image of the {wanted.split} split")
            elif shape != self.shape and self.config.checkpoint:
                raise InputError(
                    f"{self.config.checkpoint} is for images {self.shape}, and the data set has "
                    f"{shape}; choose the dataset that it was trained on. {ANY_SIZE}"
                )
            elif shape != self.shape:
                raise InputError(
                    f"the examples are {self.shape}, and the {wanted.split} split has images "
                    f"{shape}. {ANY_SIZE}"
                )
        return truths

    @cached_property
    def batches(self) -> list[Batch]:
        """All observations, size by size: those past `count` in a file, and other shards', too."""
        return calibrated(self.config, self._stated_batches())

    def _stated_batches(self) -> list[Batch]:
        config, wanted = self.config, self.config.observations
        if not isinstance(wanted, Measured):
            simulated = simulated_scans if has_coils(config.operator) else simulated_batches
            return simulated(config, self._truths)
        if has_coils(config.operator):
            fixed = None if self.denoising else self.shape
            return measured_scans(config, wanted, self._kind.channels, fixed)
        if wanted.flat is not None:
            return [scan_batch(config, wanted, self._kind if self.denoising else self.shape)]
        if self.denoising:
            has_size = not (config.checkpoint or isinstance(config.dataset, Leaves))
            usual = self.dataset.shape if has_size else None
            candidates = candidate_shapes(wanted, config.operator, self._kind, usual)
            return first_that_fits(config, wanted, candidates)
        shape = self.shape
        if wanted.shape and tuple(wanted.shape) != shape[-len(wanted.shape) :]:
            raise InputError(
                f"observations.shape is {wanted.shape}, and the prior is for {shape}. {ANY_SIZE}"
            )
        try:
            return measured_batches(config, wanted, dict.fromkeys(files_at(wanted.path), shape))
        except InputError as error:
            if "the operator gives for images" not in str(error):
                raise
            raise InputError(f"{error}. {ANY_SIZE}") from None

    @cached_property
    def shape(self) -> Shape:
        if self.config.checkpoint:
            return self.prior.shape
        shape = self.dataset.shape or image_shape(self.dataset.batch.shape[1:])
        try:
            check_pixels(shape)
        except InputError as error:
            raise InputError(f"{error}. {ANY_SIZE}") from None
        return shape

    @cached_property
    def truth(self) -> Tensor:
        """The images (observation, *shape) to measure."""
        return torch.stack(list(self._truths))

    @cached_property
    def operator(self) -> ForwardMap:
        if isinstance(self.config.observations, Measured):
            return self.batches[0].operator
        return simulated_operator(self.config, "operator", self.shape, self.simulated.count)

    @property
    def observations(self) -> Observations:
        return self.batches[0].observations

    @cached_property
    def noise(self) -> Noise:
        """As stated, which with `noise.std=auto` is that of the simulation."""
        return self.noise_for(self.operator)

    @property
    def estimates_noise(self) -> bool:
        return self.config.noise.arguments.get("std") == "auto"

    def noise_for(self, operator: ForwardMap) -> Noise:
        if not isinstance(self.config.observations, Measured):
            return noise_of(self.config, operator, self.simulated.count)
        found = self.observations
        return noise_of(self.config, operator, len(found.y), found.names, found.y)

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
    def prior(self) -> TrainedPrior | DenoisingPrior:
        """The prior, with its examples wherever they are at hand."""
        if self._prior is not None:
            return self._prior
        config, unit = self.config, self._users_unit()
        prior = (
            load_prior(config.checkpoint, trusted(config))
            if config.checkpoint
            else self.cache.prior()
        )
        for row in prior.report["history"]:
            self.tracker.log_epoch(row)
        if config.logger.upload_prior:
            self.tracker.link_prior(prior.digest, prior.save)
        if isinstance(prior, DenoisingPrior):
            self.prior = unit.applied(prior) if unit else prior
        else:
            self.prior = prior.with_covariance(config.prior.covariance)
        return self.prior

    @prior.setter
    def prior(self, prior: TrainedPrior | DenoisingPrior) -> None:
        self._prior = prior.with_cached_examples(self.config.cache)
        keep = self.config.trainer.keep_examples and not self.config.dry_run
        if keep and len(self._prior.examples):
            self._prior.save_examples(self.folder / "prior.ckpt")

    def _users_unit(self) -> UsersUnit | None:
        """The unit that a prior on dead leaves is to have. A checkpoint has its own."""
        config, leaves = self.config, self.config.dataset
        if not isinstance(leaves, Leaves) or config.checkpoint:
            return None
        wanted = config.observations
        own = isinstance(wanted, Measured) or (leaves.test_path and wanted.split == "test")
        estimated = own and leaves.value_range == "auto"
        return UsersUnit(config, leaves, self.batches if estimated else [])

    @property
    def fixed_size_prior(self) -> TrainedPrior:
        """The prior, for a study that needs its latent vector."""
        if not isinstance(prior := self.prior, TrainedPrior):
            raise InputError("this study needs a VAE for one image size, such as model=conv trains")
        return prior

    @cached_property
    def tuning_images(self) -> Tensor:
        """What the baselines are tuned on. Draws have a residual, whichever the job uses."""
        return self.fixed_size_prior.with_covariance("global").examples_or_draws()

    @cached_property
    def autoencoder(self) -> Autoencoder:
        if not len(self.dataset.images("train")):
            raise NotApplicable("the checkpoint's examples are not at hand to train it on")
        return self.cache.autoencoder(self.fixed_size_prior)
