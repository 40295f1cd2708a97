"""Muon for the inner convolutions (Jordan et al., 2024), and Adam for all other weights."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from latentinv.system.devices import fast_bfloat16

MOMENTUM = 0.9
WEIGHT_DECAY = 0.02
# Adam's rate for the weights that Muon does not train, as a share of Muon's.
ADAM_SHARE = 0.25
# Jordan's quintic, which drives all singular values to about one within five steps.
QUINTIC = (3.4445, -4.7750, 2.0315)


def orthogonalised(matrices: Tensor) -> Tensor:
    """About U V' for each U S V' of `matrices` (matrix, row, column), by Newton and Schulz."""
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    x, (a, b, c) = x.bfloat16() if fast_bfloat16(x.device) else x, QUINTIC
    for _ in range(5):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(torch.optim.Adam):
    """Each of the `convolutions` steps along its orthogonalised momentum, at the given `rate`."""

    def __init__(
        self,
        convolutions: Iterable[Tensor],
        others: Iterable[Tensor],
        rate: float,
        adam_rate: float,
    ) -> None:
        groups = [{"params": convolutions, "lr": rate}, {"params": others, "lr": adam_rate}]
        super().__init__(groups, betas=(0.9, 0.99), foreach=True)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        by_shape = defaultdict(list)
        for weight in self.param_groups[0]["params"]:
            by_shape[weight.shape].append(weight)
        for weights in by_shape.values():
            self._step_together(weights, self.param_groups[0]["lr"])
        # Adam passes over the convolutions, whose gradients are gone.
        super().step()
        return loss

    @torch.no_grad()
    def _step_together(self, weights: list[Any], rate: float) -> None:
        """Weights of one shape share their products. They lie channels-last in memory."""
        gradients = torch.stack([own.grad.movedim(1, -1).flatten(1) for own in weights])
        state = self.state[weights[0]]
        if not state:
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(gradients))
        momentum = state["momentum"].lerp_(gradients, 1 - MOMENTUM)
        directions = orthogonalised(gradients.lerp_(momentum, MOMENTUM))
        for weight, direction in zip(weights, directions, strict=True):
            last = weight.mul_(1 - rate * WEIGHT_DECAY).movedim(1, -1)
            last.add_(direction.view(last.shape), alpha=-rate)
            weight.grad = None


def scheduled_muon(network: nn.Module, rate: float, steps: int) -> OptimizerLRScheduler:
    """Muon for all of a U-Net's convolutions but its `entry` and `exit`, over so many `steps`."""
    inner, others = list[Tensor](), list[Tensor]()
    for name, weight in network.named_parameters():
        is_inner = weight.ndim == 4 and not name.endswith(("entry.weight", "exit.weight"))
        (inner if is_inner else others).append(weight)
    optimiser = Muon(inner, others, rate, ADAM_SHARE * rate)
    # The rate rises over a fiftieth of the steps, and then falls along a straight line.
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min(50 * (step + 1) / steps, 1 - step / steps)
    )
    return {"optimizer": optimiser, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}
