"""Defaults that depend on the images and on the family of the prior, which `model=auto` picks.

In a config they are `${by_size:small,large}` and `${by_family:fixed_size,denoising}`.
"""

from contextvars import ContextVar
from typing import Any, NamedTuple, cast

from omegaconf import DictConfig, OmegaConf

from latentinv.app.family import fixed_size_setting, stored_checkpoint
from latentinv.app.schema import Choice, Config, Generated, Idx, Leaves, has_coils
from latentinv.app.validation import validate
from latentinv.errors import InputError
from latentinv.limits import is_large

PYRAMID = "latentinv.priors.pyramid.Pyramid"
DENOISER = "latentinv.priors.denoising.network.Denoiser"
DENOISER_KEYS = ("widths", "blocks")
# Only the VAE for one image size uses these, so another value asks for it.
FIXED_SIZE_TRAINER = {"shift": 1, "residual_steps": 1200}

_large = ContextVar("large", default=False)
_denoising = ContextVar("denoising", default=False)


def _by_size(small: Any, large: Any) -> Any:
    """Launchers pickle the resolvers, so this is no lambda."""
    return large if _large.get() else small


def _by_family(fixed_size: Any, denoising: Any) -> Any:
    return denoising if _denoising.get() else fixed_size


def _by_dims(spatial_dims: Any, images: Any, volumes: Any) -> Any:
    return volumes if spatial_dims == 3 else images


def register() -> None:
    OmegaConf.register_new_resolver("by_size", _by_size, replace=True)
    OmegaConf.register_new_resolver("by_dims", _by_dims, replace=True)
    OmegaConf.register_new_resolver("by_family", _by_family, replace=True)


class Resolution(NamedTuple):
    """A config in plain `values`. If `model=auto` chose the family, `reason` says why."""

    values: dict[str, Any]
    reason: str | None = None


def resolved(cfg: DictConfig) -> dict[str, Any]:
    return resolution(cfg).values


def resolution(cfg: DictConfig, earlier_model: Any = None) -> Resolution:
    """`earlier_model` is the `model` section that `model=auto` left in the job's run folder."""
    denoising, small = _resolved(cfg, True, True), _resolved(cfg, False)
    model, other = denoising.get("model"), small.get("model")
    if not isinstance(model, dict) or not isinstance(other, dict):
        return Resolution(small)
    auto = model.get("_target_") == DENOISER != other.get("_target_")
    if model.get("_target_") == DENOISER:
        denoising["model"] = {key: value for key, value in model.items() if value is not None}
    if checkpoint := _checkpoint(small):
        return Resolution(denoising if "denoiser" in checkpoint else _fixed_size(cfg))
    if not auto:
        return Resolution(denoising if other.get("_target_") == DENOISER else _fixed_size(cfg))
    if given := [key for key in DENOISER_KEYS if other.get(key) is not None]:
        return Resolution(denoising, f"model.{given[0]} is given")
    if given := sorted(denoising["model"].keys() - {"_target_", *DENOISER_KEYS}):
        return Resolution(_fixed_size(cfg), f"model.{given[0]} is given")
    try:
        any_size, reason = _family(validate(denoising))
    except (InputError, OSError):
        # Mistakes are left for the job to report.
        return Resolution(_fixed_size(cfg))
    if not any_size:
        return Resolution(_fixed_size(cfg), reason)
    # Up to 0.4.1 there was one family, and the same command still finds what it left.
    if earlier_model and earlier_model.get("_target_") != DENOISER:
        return Resolution(_fixed_size(cfg), "the run folder was begun with it")
    return Resolution(denoising, reason)


def _resolved(cfg: DictConfig, large: bool, denoising: bool = False) -> dict[str, Any]:
    tokens = _large.set(large), _denoising.set(denoising)
    try:
        return cast(dict[str, Any], OmegaConf.to_container(cfg, resolve=True))
    finally:
        _large.reset(tokens[0])
        _denoising.reset(tokens[1])


def _checkpoint(values: dict[str, Any]) -> dict[str, Any]:
    try:
        return stored_checkpoint(str(values["checkpoint"])) if values.get("checkpoint") else {}
    except (InputError, OSError):
        return {}


def _family(config: Config) -> tuple[bool, str]:
    """Whether `model=auto` means the denoising VAE, and why."""
    if config.volumes:
        return True, "the images are volumes"
    if isinstance(config.dataset, Leaves):
        return True, "dead leaves are a texture"
    if isinstance(config.dataset, Generated | Idx):
        return False, "the data set's images are aligned"
    if has_coils(config.operator) and not fixed_size_setting(config):
        return True, "the job is MRI with coils"
    settings = [
        f"trainer.{key}"
        for key, default in FIXED_SIZE_TRAINER.items()
        if getattr(config.trainer, key) != default
    ]
    if config.study.target not in Choice.known:
        settings.append("a study of your own")
    if setting := fixed_size_setting(config) or next(iter(settings), None):
        return False, f"the job has {setting}"

    from latentinv.app.cache import remembered

    return remembered(config.dataset).family


def _fixed_size(cfg: DictConfig) -> dict[str, Any]:
    """The large defaults go with the pyramid, so they apply only if the images are large and the
    user has not asked for other networks."""
    small, large = _resolved(cfg, False), _resolved(cfg, True)
    offered = _resolved(cfg, True, True)["model"]
    for key in DENOISER_KEYS:
        for model in small["model"], large["model"]:
            if model.get(key) is None and offered.get(key) is not None:
                del model[key]
    model = large["model"]
    if model.get("_target_") != PYRAMID or model.pop("hidden", None):
        if model.get("_target_") == DENOISER:
            # Beside a checkpoint the model is ignored, and so is a data set's default for it.
            small["model"].pop("latent_dim", None)
        return small
    model.setdefault("channels", None)
    return large if _has_large_images(small) else small


def _has_large_images(values: dict[str, Any]) -> bool:
    """Mistakes are left for the job to report."""
    try:
        config = validate(values)
        if config.checkpoint:
            return is_large(stored_checkpoint(config.checkpoint)["shape"])
        dataset = config.dataset
        if isinstance(dataset, Generated | Leaves):
            return is_large((1, dataset.size, dataset.size))
        if dataset.target.endswith("MNIST"):
            return False
        from latentinv.app.cache import remembered

        return is_large(remembered(dataset).shape or ())
    except (InputError, OSError):
        return False
