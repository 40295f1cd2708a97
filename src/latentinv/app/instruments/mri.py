"""The operator of `operator=mri`. With coils, `mri_scans.py` then fits it to the k-space."""

import torch
from torch import Tensor

from latentinv.app.schema import Measured
from latentinv.arrays.tensors import Shape
from latentinv.data.arrays import read_batch
from latentinv.data.formats import open_array
from latentinv.errors import InputError
from latentinv.mri import layout
from latentinv.mri.simulation import simulated_scanner
from latentinv.operators import MRI, CoilMRI
from latentinv.operators.mri import AXES

# What is simulated when the maps are to be estimated.
SIMULATED_COILS = 8
# With fewer zeros than this share, k-space counts as complete, and `keep` thins it out.
MOST_ZEROS = 0.05


def read_complex(path: str, key: str | None) -> Tensor:
    return layout.complex_array(open_array(path, key).read(), path)


def scanner(
    shape: Shape,
    keep: float,
    masks: Tensor | None,
    centred: bool,
    seed: int,
    coils: int | str,
    coils_key: str | None,
) -> CoilMRI:
    """The operator that simulates k-space. `masks` are (observation, height, width)."""
    maps: int | Tensor = coils if isinstance(coils, int) else SIMULATED_COILS
    if isinstance(coils, str) and coils != "auto":
        maps = layout.arranged(read_complex(coils, coils_key), coils)
    masks = masks if masks is None or centred else torch.fft.fftshift(masks, AXES)
    return simulated_scanner(shape, maps, keep, None if masks is None else masks != 0, seed)


def of_real_images(
    shape: Shape,
    keep: float,
    masks: Tensor | None,
    names: list[str],
    centred: bool,
    seed: int,
    measured: Measured | None,
    mixed: bool,
) -> MRI:
    """The operator without coils. Where `measured` holds whole grids, their holes give the mask."""
    notes: tuple[str, ...] = ()
    if measured and (found := _whole_grids(measured, shape, mixed)):
        kspace, own_names = found
        seen = ((kspace != 0) & kspace.isfinite()).any(1)
        if masks is None and 1 - seen.float().mean() > MOST_ZEROS:
            masks, names = (seen[:1], []) if (seen == seen[0]).all() else (seen, own_names)
            notes = (f"The zeros in k-space gave the mask, which keeps {seen.float().mean():.1%}.",)
        # Masks are not yet paired with the observations, so only what all of them keep is judged.
        shared = torch.tensor(True) if masks is None or notes else (masks != 0).all(0)
        kspace = kspace.where(shared & kspace.isfinite(), 0)
        layout.require_real_image(kspace, measured.path, centred)
    operator = MRI(shape, keep, masks, centred, seed)
    operator.mask_names, operator.notes = names, notes
    return operator


def _whole_grids(measured: Measured, shape: Shape, mixed: bool) -> tuple[Tensor, list[str]] | None:
    """Complex k-space (observation, *shape) with its names, if that is what the files hold."""
    try:
        y, names = read_batch(
            measured.path, measured.key, [(*shape, 2)], measured.batch_axis, mixed=mixed
        )
    except InputError:
        return None
    return torch.view_as_complex(y.contiguous()), names
