"""Which observations may share one operator and one noise model during inference.

A solver takes a group's operator and noise from its first member, and applies them to batches that
hold many chains of each observation. The checks here refuse any that would give an observation
another's settings in this way.
"""

import torch
from torch import Tensor

from latentinv.arrays.missing import filled
from latentinv.errors import InputError, described, out_of_memory
from latentinv.noise import GaussianNoise, Noise
from latentinv.operators import ForwardMap
from latentinv.operators.base import OWN_MAPS, agree, probe_images, testable_copy

OWN_NOISE = (
    "Noise with settings for each observation needs an `of(y, index)` that returns a new noise "
    "model for y[index], and `levels(y)`, if it has one, must differ wherever the settings do"
)
# The probe's batch has at most this many values, to bound its memory.
PROBED_VALUES = 2**24


def alike_groups(y: Tensor, operator: ForwardMap, noise: Noise) -> list[Tensor]:
    """The indices of each set of observations that are known to share their operator and noise."""
    kind = type(noise)
    # A noise model that selects observations without labelling them may differ between any two.
    unlabelled = not issubclass(_definer(kind, "levels"), _definer(kind, "of"))
    if operator.individual or unlabelled:
        return list(torch.arange(len(y)).split(1))
    picked = operator.picked_rows() if (operator.mask_count or 0) > 1 else None
    return equal_settings(y, noise, picked[1] if picked else None)


def equal_settings(y: Tensor, noise: Noise, rows: Tensor | None) -> list[Tensor]:
    """The indices of each set of observations with one noise level, one mask in `rows`, and the
    same values missing."""
    labels, missing = noise.levels(y), y.flatten(1).isnan()
    if rows is not None:
        labels = torch.cat([labels[:, None], rows], 1).unique(dim=0, return_inverse=True)[1]
    if missing.any():
        patterns: dict[bytes, int] = {}
        own = [patterns.setdefault(row.numpy().tobytes(), len(patterns)) for row in missing.cpu()]
        labels = (labels * len(patterns) + torch.tensor(own)).unique(return_inverse=True)[1]
    groups = labels.argsort(stable=True).split(labels.bincount().tolist())
    # In the order of the observations, so that a shard's blocks are those of the whole set.
    return sorted(groups, key=lambda group: int(group[0]))


def _definer(kind: type, method: str) -> type:
    return next(base for base in kind.__mro__ if method in vars(base))


@torch.no_grad()
def check_own_maps(operator: ForwardMap, count: int) -> None:
    """Refuse an operator whose map for one of `count` observations is not what `of` returns."""
    name, (operator, dtype) = type(operator).__name__, testable_copy(operator)
    x = probe_images(operator, 1).to(dtype).abs()
    most = max(PROBED_VALUES // max(x.numel(), torch.Size(operator.output_shape).numel()), 2)
    try:
        if operator.individual:
            each = (operator.of(index) for index in torch.arange(count).split(1))
            alone = torch.cat([own(x.expand(2, *operator.shape))[-1:] for own in each])
            batches = [count] if count <= most else []
        else:
            # Where only the masks differ, they pick from a map that all observations share.
            picked = operator.picked_rows() if operator.mask_count else None
            operator = picked[0] if picked else operator
            alone, batches = operator(x), [min(count, most), min(count, most) + 1]
        together = [operator(x.repeat_interleave(size, 0)) for size in batches]
    except (RuntimeError, IndexError, ValueError) as error:
        if out_of_memory(error):
            raise
        raise InputError(
            f"{name} fails on {count} observations ({described(error)}). {OWN_MAPS}"
        ) from None
    if not all(agree(found, alone.expand_as(found)) for found in together):
        raise InputError(f"{name} measures an image differently alone and in a batch. {OWN_MAPS}")


@torch.no_grad()
def check_own_noise(y: Tensor, operator: ForwardMap, noise: Noise) -> None:
    """Refuse noise under which one of `y` has another likelihood in its group than among all."""
    if type(noise) is GaussianNoise:
        return
    name, y = type(noise).__name__, filled(y)
    # Positive values near the data lie in the support of most noise models.
    clean = 1.01 * y.abs() + 0.01 * (float(y.abs().mean()) or 1)
    try:
        together = noise.log_likelihood(y, clean)
        alone = torch.empty_like(together)
        for group in alike_groups(y, operator, noise):
            own = noise.of(y, group[:1])
            for index in group.tolist():
                alone[index] = own.log_likelihood(y[[index] * 2], clean[[index] * 2])[-1]
    except (RuntimeError, IndexError) as error:
        if out_of_memory(error):
            raise
        raise InputError(
            f"{name} fails on {len(y)} observations ({described(error)}). {OWN_NOISE}"
        ) from None
    except ValueError:
        # torch.distributions refuses a probe outside its support, and then nothing can be told.
        return
    # A sum over float32 terms of order one keeps an error of about 1e-7 for each.
    if not torch.allclose(alone, together, rtol=1e-4, atol=1e-6 * y[0].numel(), equal_nan=True):
        raise InputError(
            f"{name} gives an observation another likelihood alone than in a batch. {OWN_NOISE}"
        )
