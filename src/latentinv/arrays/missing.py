"""Values that were not measured. Inside the package they are NaN."""

import numpy as np
import torch
from torch import Tensor

from latentinv.arrays.tensors import Array, as_tensor


def with_missing(values: Array) -> Tensor:
    """A real tensor that has NaN wherever a masked array, or a list of them, is masked.

    Complex values get a last axis of two, and one that lacks either part lacks both.
    """
    if isinstance(values, Tensor) and not values.is_complex():
        return as_tensor(values)
    array: np.ma.MaskedArray = np.ma.asanyarray(
        values.numpy(force=True) if isinstance(values, Tensor) else values
    )
    missing = np.ma.getmaskarray(array)
    if np.iscomplexobj(array):
        missing = (missing | np.isnan(array.data))[..., None]
        array = np.ma.asanyarray(np.stack([array.data.real, array.data.imag], -1))
    return as_tensor(array.data).masked_fill_(torch.from_numpy(missing.copy()), torch.nan)


def filled(y: Tensor) -> Tensor:
    """Measurements (observation, ...) with each NaN replaced by the first value that was measured.

    Unlike zero, that is a value which any noise model can evaluate.
    """
    flat = y.flatten(1)
    if not (missing := flat.isnan()).any():
        return y
    return flat.gather(1, missing.byte().argmin(1, keepdim=True)).where(missing, flat).view_as(y)
