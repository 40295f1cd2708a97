"""The folder in which an inversion keeps its finished blocks and its running chains."""

import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from latentinv.inference.solver import Solver
from latentinv.keeping import Keeper
from latentinv.noise import Noise
from latentinv.operators import ForwardMap
from latentinv.tensors import normal, stream


@torch.no_grad()
def prepare(
    folder: Path, solver: Solver[Any], y: torch.Tensor, operator: ForwardMap, noise: Noise
) -> Path:
    """A subfolder that holds work on this very problem, or none.

    Problems are told apart by how their parts respond to a probe, with room for rounding, since a
    requeued job may land on another kind of processor.
    """
    model, generator = solver.model, stream(0, "probe")
    z = normal(torch.empty(0), generator, 1, model.prior.latent_dim).to(model.device)
    x = model.images(model.decode(z)).cpu()
    clean = operator(x.expand(len(y), *x.shape[1:])).to(y).nan_to_num(0, 0, 0)
    probes = [y.nan_to_num(0), x, clean, noise.log_kernel(y.nan_to_num(0), clean)]
    probes += [] if model.residual is None else [model.residual.times(model.decode(z)).cpu()]
    if model.local is not None:
        probes.append((model.local(model.field(z))[1] * model.local.widening).cpu())
    names = repr(
        (
            version("latentinv"),
            solver.sampler,
            solver.seed,
            model.prior.value_range,
            model.device.type,
            solver.name,
        )
    )
    mark: dict[str, Any] = {"names": names, "probes": probes}
    home = folder / "inversion-state"
    keeper = Keeper(home / "problem.pt")
    before = keeper.load()
    if before is None or not _same(before, mark):
        shutil.rmtree(home, ignore_errors=True)
        keeper.save(mark)
    return home


def _same(before: dict[str, Any], now: dict[str, Any]) -> bool:
    return (
        before["names"] == now["names"]
        and len(before["probes"]) == len(now["probes"])
        and all(
            old.shape == new.shape and (old - new).abs().max() <= 1e-5 * new.abs().max()
            for old, new in zip(before["probes"], now["probes"], strict=True)
        )
    )
