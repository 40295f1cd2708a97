"""What jobs share: data sets within a process, and trained networks on disk."""

import dataclasses
import json
import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import cache, cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

from latentinv.app.building import build, located
from latentinv.app.importing import importing
from latentinv.app.locks import held
from latentinv.app.record import digest, inputs
from latentinv.app.schema import AnyChoice, Choice, Config, Denoising
from latentinv.arrays.tensors import Shape, grid_shape
from latentinv.baselines import Autoencoder, NotApplicable
from latentinv.data import DataSet
from latentinv.data.copies import Copies
from latentinv.data.mixed import Examples, shapes_of
from latentinv.data.streamed import Images, outliers_in
from latentinv.limits import DENSE_PIXELS
from latentinv.priors.denoising.network import Denoiser
from latentinv.priors.denoising.prior import DenoisingPrior
from latentinv.priors.own_decoder import OwnDecoder
from latentinv.priors.prior import checked_range
from latentinv.priors.trained import TrainedPrior, load_prior
from latentinv.system.atomic import require_space
from latentinv.system.progress import paused, report
from latentinv.training.family import Family, family_for, one_size
from latentinv.training.forecast import rehearsed
from latentinv.training.pace import Pace
from latentinv.training.settings import FIXED_SIZE_SETTINGS, Means, Settings

# This file marks a folder whose networks were trained with copies kept in one split and outliers
# filled in, or on images that have neither.
SCREENED = "screened"
# What the default denoiser takes on disk, with the state of its training.
DENOISING_BYTES = 2**25


class Remembered:
    """A data set that makes each split, and each fingerprint of its training images, once."""

    def __init__(self, dataset: DataSet) -> None:
        self.dataset = dataset
        self.images: Callable[[str], Examples] = cache(dataset.images)
        self._fingerprints: dict[str, str] = {}

    @cached_property
    def shape(self) -> Shape | None:
        """That of the examples, unless they differ in size."""
        # The validation split is the quickest to make, but it is too small to show every size.
        images = self.images("validation")
        if not isinstance(images, Sequence):
            return grid_shape(images.shape[1:])
        shapes = set(shapes_of(self.images("train")) + shapes_of(images))
        return grid_shape(shapes.pop()) if len(shapes) == 1 else None

    @cached_property
    def family(self) -> Family:
        """What `model=auto` makes of the examples. A sweep's jobs share the answer."""
        return family_for(self.images("train"))

    @cached_property
    def batch(self) -> Images:
        """The training images, which must have one size."""
        return one_size(self.images("train"))

    def fingerprint(self, settings: Settings) -> str:
        if (key := repr(settings)) not in self._fingerprints:
            self._fingerprints[key] = settings.fingerprint(self.images("train"))
        return self._fingerprints[key]


def remembered(choice: Choice) -> Remembered:
    """The data set of the last job, if this one has the same settings and files."""
    values = choice.model_dump(by_alias=True)
    return _remembered(json.dumps(values), json.dumps(inputs(values)))


@lru_cache(maxsize=1)
def _remembered(values: str, files: str) -> Remembered:
    return Remembered(build(AnyChoice.model_validate_json(values), "dataset"))


class Cache:
    """Trains at most once for each fingerprint, however many jobs ask at the same time."""

    def __init__(
        self, config: Config, data: Remembered, listener: Callable[[dict[str, float]], None]
    ) -> None:
        self.config, self.data, self.listener = config, data, listener
        self.on_pace: Callable[[Pace], None] | None = None
        """Is told the pace of the next training, as `Means.on_pace` is."""

    @cached_property
    def usual(self) -> tuple[Settings, Path]:
        """The settings of the config's own prior, and its folder."""
        return self._place()

    def prior(self, **changes: Any) -> TrainedPrior | DenoisingPrior:
        """That of the config, or with `changes` to its `Settings`."""
        settings, home = self._place(**changes) if changes else self.usual
        path = home / "prior.ckpt"
        if not path.exists():
            with held(home / "lock", f"another job to train {path}"):
                if not path.exists():
                    self._trained(settings, home).save(path, examples=True)
                    shutil.rmtree(home / "state")
        return load_prior(path, settings.architecture)

    def rehearsed(self) -> Pace:
        """That of training the config's prior, from a few steps that are then dropped."""
        trainer, fit = self.config.trainer, partial(self._fit, self.usual[0])
        return rehearsed(fit, trainer.accelerator, trainer.devices)

    def _trained(self, settings: Settings, home: Path) -> TrainedPrior | DenoisingPrior:
        trainer = self.config.trainer
        means = Means(trainer.accelerator, trainer.devices, True, home / "state", self.listener)
        means, self.on_pace = dataclasses.replace(means, on_pace=self.on_pace), None
        if settings.architecture is Denoiser:
            require_space(home, DENOISING_BYTES)
        else:
            pixels = min(self.data.batch.shape[1:].numel(), DENSE_PIXELS)
            require_space(home, 8 * pixels**2 + 2**22)
        # With several devices, another process draws the bar.
        with paused() if trainer.devices > 1 else nullcontext():
            return self._fit(settings, means)

    def _fit(self, settings: Settings, means: Means) -> TrainedPrior | DenoisingPrior:
        with importing("Lightning"):
            from latentinv.training.denoising.train import fit_denoising
            from latentinv.training.train import fit

        report("preparing the examples for training")
        if settings.architecture is Denoiser:
            return fit_denoising(self.data.images("train"), settings, means)
        return fit(self.data.batch, settings, means)

    def autoencoder(self, like: TrainedPrior) -> Autoencoder:
        """A plain autoencoder with the networks of the prior `like`."""
        from latentinv.training.autoencoder import WEIGHTS, fit_autoencoder

        vae, trainer = like.fitted.vae, self.config.trainer
        if isinstance(vae, OwnDecoder):
            raise NotApplicable("a prior from li.fit_prior has no encoder to build it from")
        settings, home = self._place(
            architecture=vae.architecture, options=vae.options, latent_dim=vae.latent_dim
        )
        means = Means(trainer.accelerator, trainer.devices, True, home / "autoencoder")
        lock = held(home / "autoencoder.lock", f"another job to train {home / 'autoencoder'}")
        # A cache that has it may be read-only.
        with nullcontext() if (home / "autoencoder" / WEIGHTS).exists() else lock:
            return fit_autoencoder(self.data.batch, settings, means)

    def _place(self, **changes: Any) -> tuple[Settings, Path]:
        model, options = self.config.model, self.config.model.arguments
        latent = {key: options.pop(key) for key in ("latent_dim", "latent_std") if key in options}
        unused = {"accelerator", "devices", "keep_examples"}
        unused |= {*FIXED_SIZE_SETTINGS} if isinstance(model, Denoising) else set()
        settings = Settings(
            architecture=located(model, "model")[0],
            options=options,
            value_range=checked_range(self.data.dataset.value_range),
            **latent,
            **self.config.trainer.model_dump(exclude=unused),
        )
        settings = dataclasses.replace(settings, **changes)
        name = self.data.fingerprint(settings)
        # Weights that were trained for an earlier version of a user's networks would still load.
        if own := inputs({"model": model.model_dump(by_alias=True)}):
            name = digest([name, own])
        home = Path(self.config.cache).expanduser() / name
        return settings, home if settings.architecture is Denoiser else self._screened(home)

    def _screened(self, home: Path) -> Path:
        """`home`, unless an earlier release trained there on images with copies or outliers."""
        other = home.with_name(f"{home.name}-{SCREENED}")
        if (home / SCREENED).exists():
            return home
        if other.exists():
            return other
        if any((home / name).exists() for name in ("prior.ckpt", "state", "autoencoder")):
            images = self.data.batch
            if outliers_in(images) or Copies.among(images):
                print(
                    f"Not using {home}: it was trained without regard to the copies or outliers "
                    "among its images",
                    file=sys.stderr,
                )
                return other
        if not self.config.dry_run:
            # The cache may be read-only.
            with suppress(OSError):
                home.mkdir(parents=True, exist_ok=True)
                (home / SCREENED).touch()
        return home
