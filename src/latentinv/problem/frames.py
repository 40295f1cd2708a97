"""Finding the measurements, or frames, and the values in them that do not show the noise."""

import torch
from torch import Tensor

from latentinv.arrays.tensors import spread_index
from latentinv.errors import InputError

# So many values give the level to within 0.1%, and more would only take longer.
MOST_VALUES = 2**22
LEAST_FRAMES = 16


def usable_frames(y: Tensor) -> Tensor:
    """The indices of the frames of `y` (observation, *output_shape) to estimate the noise from.

    A constant frame has no noise, and a copy of an earlier frame has no new noise.
    """
    flat = y.flatten(1)
    varies = flat.nan_to_num(-torch.inf).amax(1) > flat.nan_to_num(torch.inf).amin(1)
    single = (~flat.isnan()).sum(1) == 1
    # In reverse, so that the first of equal frames is the one that stays.
    candidates = reversed((varies | single).nonzero()[:, 0].tolist())
    distinct = sorted({hash(flat[i].numpy().tobytes()): i for i in candidates}.values())
    if not distinct:
        raise InputError("every measurement is constant, so the noise level cannot be estimated")
    most = max(MOST_VALUES // flat.shape[1], LEAST_FRAMES)
    return torch.tensor(distinct)[spread_index(len(distinct), most)]


def stuck_values(y: Tensor) -> Tensor:
    """Which entries of frames `y` (frame, value) are clipped, saturated, dead or filled in.

    Noise spreads values out, so these show as spikes in a histogram: in that of one frame, of one
    position over all frames, or of all the values. NaN, which only pads, is never stuck.
    """
    pooled = _in_spike(y.reshape(1, -1)).view_as(y)
    return (_in_spike(y) | _in_spike(y.T).T | pooled) & ~y.isnan()


def _in_spike(rows: Tensor) -> Tensor:
    """Whether an entry's value is far more common in its row than the next lower and higher ones.

    Integer data repeat every value, but noise of one grey level or more makes none twice as common
    as both its neighbours. The margin above that is three standard deviations of a Poisson count.
    """
    ordered, order = rows.sort(dim=1)
    changes = ordered.diff(dim=1, prepend=ordered[:, :1]) != 0
    # Runs of equal values are numbered from one, which leaves an empty run at each end.
    run = changes.cumsum(1) + 1
    counts = run.new_zeros(len(rows), rows.shape[1] + 3).scatter_add_(1, run, torch.ones_like(run))
    beside = counts.gather(1, run - 1).maximum(counts.gather(1, run + 1)).clamp_min(1)
    spike = counts.gather(1, run) > 2 * beside + 3 * beside.sqrt()
    return torch.empty_like(spike).scatter_(1, order, spike)
