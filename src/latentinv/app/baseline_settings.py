"""The settings of the learned and the external baselines. Like the schema, it imports no torch."""

import re
from typing import Any

EXTERNAL = "baseline.external."
INTERVAL_KEYS = ("std_key", "lower_key", "upper_key")
# These name the built-in baselines, the run's own images, or arguments of `numpy.savez`.
TAKEN = (
    *("minimum_norm", "tsvd", "tikhonov", "tv", "fbp", "gaussian", "autoencoder", "dpir", "unet"),
    *("richardson_lucy", "latentinv", "truth", "mean", "std", "error", "measurement"),
    *("observations", "file", "allow_pickle"),
)
# `baselines.npz` has a baseline's further arrays under its name with these endings.
ENDINGS = ("_std", "_lower", "_upper", "_parameter", "_misfit")


def added_key(key: str) -> str:
    """An override's key as Hydra needs it, which adds a key only if told to.

    `baseline.external.NAME` is short for its `path`, so that its other keys can stand beside it.
    """
    if not (name := key.lstrip("+")).startswith(EXTERNAL):
        return key
    return f"++{name}" + ".path" * ("." not in name.removeprefix(EXTERNAL))


def external_sections(given: Any) -> Any:
    """The sections of `baseline.external`, where a path alone stands for one."""
    if not isinstance(given, dict):
        return given
    for name in given:
        if not re.fullmatch(r"[A-Za-z][\w-]*", str(name), re.ASCII):
            raise ValueError(f"the name {name} must be a letter and then letters, digits, _ or -")
        if name in TAKEN or name.endswith(ENDINGS):
            raise ValueError(
                f"the name {name} has a meaning already; take another, like my-{name}1"
            )
    sections = {name: {"path": own} if isinstance(own, str) else own for name, own in given.items()}
    return {name: own for name, own in sections.items() if own not in (None, {"path": None})}


def names_examples(values: dict[str, Any]) -> bool:
    """Whether a job on a checkpoint and files names the images that its baselines learn from.

    Such a job has no other use for `dataset`. Its default, the phantoms, says nothing of the prior.
    """
    dataset, names = values.get("dataset"), values.get("baselines")
    if not (isinstance(dataset, dict) and isinstance(names, list)):
        return False
    generic = dataset.get("_target_") in ("latentinv.data.Phantoms", "latentinv.data.Leaves")
    return ("unet" in names or "dpir" in names) and not generic and "???" not in dataset.values()
