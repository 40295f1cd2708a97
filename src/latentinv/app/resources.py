"""The resources that a launcher's config asks for."""

from typing import Any

from hydra.conf import HydraConf
from omegaconf import DictConfig, OmegaConf

VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"


def _option(launcher: Any, name: str) -> Any:
    """An option of the launcher, which may also be among its `additional_parameters` for Slurm."""
    additional = launcher.get("additional_parameters") or {}
    return launcher.get(name) or additional.get(name) or additional.get(name.replace("_", "-"))


def _unless_given(default: Any, *alternatives: str, _parent_: DictConfig) -> Any:
    """`${unless_given:4,mem_per_cpu}` is 4, or null if the launcher has a `mem_per_cpu`."""
    return None if any(_option(_parent_, name) for name in alternatives) else default


def register() -> None:
    OmegaConf.register_new_resolver("unless_given", _unless_given, replace=True)


def asks_for_gpus(hydra: HydraConf) -> bool:
    """Whether the launcher is to give each job a GPU."""
    counts = (_option(hydra.launcher, name) for name in ("gpus_per_node", "gpus_per_task", "gpus"))
    generic = str(_option(hydra.launcher, "gres")).split(",")
    return any(counts) or any(own.startswith("gpu") and not own.endswith(":0") for own in generic)
