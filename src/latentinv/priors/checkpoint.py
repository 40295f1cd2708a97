"""The files of a trained prior as plain values: `prior.ckpt`, and `prior.examples.pt` beside it."""

import hashlib
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from latentinv.errors import InputError
from latentinv.priors.stored_module import stored_bytes
from latentinv.system.checkpointing import save_plain

FORMAT = 3
PRIVATE = ("examples", "latents", "moments")
"""What shows the user's images. The covariance of a few images spans them, so it counts too."""


def load_plain(path: Path, kind: str, newest: int, lazily: bool = False) -> dict[str, Any]:
    """Read one of our torch files without running anything in it, and check its format."""
    if not path.is_file():
        raise InputError(f"{path}: no such {kind}")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=lazily)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, OSError, ValueError):
        raise InputError(f"{path} is damaged, or is not a latentinv {kind}") from None
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise InputError(f"{path} is not a latentinv {kind}")
    if content["format"] > newest:
        raise InputError(
            f"{path} has format {content['format']}, and this latentinv reads up to {newest}; "
            "upgrade latentinv"
        )
    return content


def read_checkpoint(path: Path, lazily: bool = False) -> dict[str, Any]:
    content = load_plain(path, "checkpoint", FORMAT, lazily)
    if "shape" not in content or content.keys().isdisjoint({"vae", "decoder", "denoiser"}):
        raise InputError(f"{path} is not a latentinv checkpoint")
    return content


def examples_path(checkpoint: Path) -> Path:
    return checkpoint.with_name(f"{checkpoint.name.removesuffix('.ckpt')}.examples.pt")


def read_examples(path: Path) -> dict[str, Any]:
    content = load_plain(path, "file of examples", FORMAT)
    if not {"weights", "examples"} <= content.keys():
        raise InputError(f"{path} is not a latentinv file of examples")
    return content


def weights_digest(content: dict[str, Any]) -> str:
    """A hash of the weights in a checkpoint's `content`, and of a user's decoder as a whole."""
    if "denoiser" in content:
        parts = list(content["denoiser"].values())
    else:
        stored, stuck = content["covariance"], content.get("stuck")
        parts = [stored if isinstance(stored, Tensor) else stored["lags"]]
        parts += [*content.get("vae", {}).values(), *content["local"].values()]
        parts += [] if stuck is None else [stuck]
    digest = hashlib.sha256()
    for values in parts:
        digest.update(values.numpy().tobytes())
    for part in stored_bytes(content["decoder"]) if "decoder" in content else ():
        digest.update(part)
    return digest.hexdigest()[:16]


def private_part(path: Path, content: dict[str, Any]) -> dict[str, Any]:
    """The examples of the checkpoint at `path`, as far as they are at hand.

    Formats 1 and 2 hold them in `content`. A file beside the checkpoint counts only if it was
    written for the same weights.
    """
    beside = examples_path(path)
    if beside.exists() and (found := read_examples(beside))["weights"] == weights_digest(content):
        content = found
    return {name: content[name] for name in PRIVATE if name in content}


def save_private_part(content: dict[str, Any], weights: str, beside: Path) -> None:
    """Write the file of examples that belongs `beside` the checkpoint with these `weights`."""
    path = examples_path(beside)
    refuse_foreign(path, read_examples)
    save_plain(content | {"format": FORMAT, "weights": weights}, path)


def cached_private_part(cache: Path, training_hash: str, weights: str) -> dict[str, Any]:
    """The examples of the prior with these `weights`, if it lies in a folder under `cache`."""
    # A prior's folder is named after its hash, except with networks of the user's own.
    paths = sorted(cache.glob("*/prior.ckpt"), key=lambda own: training_hash not in own.parent.name)
    for path in paths:
        try:
            content = read_checkpoint(path, lazily=True)
            if content["report"]["hash"] == training_hash and weights_digest(content) == weights:
                return private_part(path, read_checkpoint(path))
        except InputError:
            continue
    return {}


def refuse_foreign(path: Path, read: Callable[[Path], object]) -> None:
    """Refuse to replace a file that `read` does not recognise as ours."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    try:
        read(path)
    except (OSError, ValueError):
        raise InputError(
            f"{path} exists, and this latentinv did not write it; choose another place or remove it"
        ) from None
