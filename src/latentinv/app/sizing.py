"""Defaults that depend on the size of the images: `${by_size:small,large}` in a config."""

from contextvars import ContextVar
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf

from latentinv.errors import InputError
from latentinv.limits import is_large

PYRAMID = "latentinv.priors.pyramid.Pyramid"

_large = ContextVar("large", default=False)


def _by_size(small: Any, large: Any) -> Any:
    """Launchers pickle the resolvers, so this is no lambda."""
    return large if _large.get() else small


def register() -> None:
    OmegaConf.register_new_resolver("by_size", _by_size, replace=True)


def resolved(cfg: DictConfig) -> dict[str, Any]:
    """The config in plain values. The large defaults go with the pyramid, so they apply only
    if the images are large and the user has not asked for other networks."""
    small, large = _resolved(cfg, False), _resolved(cfg, True)
    model = large.get("model")
    if not isinstance(model, dict) or model.get("_target_") != PYRAMID or model.pop("hidden", None):
        return small
    model.setdefault("channels", None)
    return large if _has_large_images(small) else small


def _resolved(cfg: DictConfig, large: bool) -> dict[str, Any]:
    token = _large.set(large)
    try:
        return cast(dict[str, Any], OmegaConf.to_container(cfg, resolve=True))
    finally:
        _large.reset(token)


def _has_large_images(values: dict[str, Any]) -> bool:
    """Mistakes are left for the job to report."""
    from latentinv.app.validation import validate

    try:
        config = validate(values)
        if config.checkpoint:
            from latentinv.priors.trained import stored_shape

            return is_large(stored_shape(config.checkpoint))
        dataset = config.dataset
        if (
            isinstance(size := dataset.arguments.get("size"), int)
            and dataset.target in dataset.known
        ):
            return is_large((1, size, size))
        if dataset.target.endswith("MNIST"):
            return False
        from latentinv.app.cache import remembered

        return is_large(remembered(dataset).images("validation").shape[1:])
    except (InputError, OSError):
        return False
