"""Training an encoder and a decoder on images of one size."""

import dataclasses
import json
import math

from latentinv.arrays.tensors import image_shape
from latentinv.data.streamed import CHUNK_VALUES, Images, outliers_in
from latentinv.errors import InputError
from latentinv.limits import check_pixels
from latentinv.priors.networks import Networks
from latentinv.priors.vae import VAE
from latentinv.training.augmentation import shifts_are_small
from latentinv.training.datamodule import Examples
from latentinv.training.fitting import quiet_and_seeded, run_training, training_device
from latentinv.training.module import VAEModule
from latentinv.training.settings import Means, Settings
from latentinv.training.units import chosen_units, stuck_in_units


class Recipe:
    """Examples in the networks' unit, and the settings to train on them with."""

    def __init__(self, images: Images, settings: Settings, means: Means) -> None:
        if len(images.shape) != 4:
            raise InputError(
                f"images must be (image, channel, height, width), got {tuple(images.shape)}"
            )
        self.shape, self.device = image_shape(images.shape[1:]), training_device(means)
        check_pixels(self.shape)
        if settings.rotations and self.shape[1] != self.shape[2]:
            raise InputError(f"rotations need square images, and these are {self.shape}")
        outliers = outliers_in(images)
        self.units, self.bounded = chosen_units(images, settings.value_range, outliers)
        self.stuck = stuck_in_units(outliers, self.units)
        self.data = Examples(images, self.units, settings.batch_size, settings.seed, outliers)
        self.settings, self.means = settings, means
        assert issubclass(settings.architecture, Networks)
        self.architecture = settings.architecture

    def untrained(self, kind: type[VAE]) -> VAE:
        settings = self.settings
        # The checkpoint holds plain types only.
        options = json.loads(json.dumps(settings.options))
        with quiet_and_seeded(settings.seed):
            return kind(self.architecture, options, self.shape, settings.latent_dim, self.bounded)

    def trained(self, kind: type[VAE]) -> VAEModule:
        """The module with its best weights."""
        settings, data = self.settings, self.data
        augment = self.architecture.augment and shifts_are_small(
            data.training[: min(1000, CHUNK_VALUES // math.prod(self.shape) + 2)]
        )
        used = settings if augment else dataclasses.replace(settings, shift=0)
        steps = settings.steps(len(data.training), self.shape)
        module = VAEModule(self.untrained(kind), used, steps, self.units.scale)
        run_training(module, data, math.ceil(len(data.training) / data.batch_size), self.means)
        return module
