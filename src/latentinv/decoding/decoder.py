"""The decoder as inference calls it."""

import copy
import re
import threading
import warnings
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from latentinv.decoding.frozen import copied, frozen
from latentinv.decoding.perceptron import Backward, Linear, Perceptron
from latentinv.decoding.reading import read
from latentinv.errors import described, out_of_memory
from latentinv.system.devices import fast_bfloat16

# A user's module need not be safe in threads.
_TURN = threading.RLock()
# These errors come from the GPU or its libraries, and say nothing about the decoder.
_CUDA_FAULT = "CUDA (driver )?error|cuDNN error|CU(BLAS|DNN)_STATUS"
_STAYS_ON_CPU = (
    "The decoder cannot run on the GPU ({}), so it runs on the CPU, which is slower. To move it, "
    "write it in torch and keep its tensors in nn.Buffer."
)


class _WrittenOutBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, z: Tensor, perceptron: Perceptron) -> Tensor:
        decoded, ctx.backward = perceptron.vjp(z)
        # The output would otherwise hold a reference to itself, through its own graph.
        return decoded.to(torch.float32, copy=True)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.backward(gradient), None


class Decoder:
    """A frozen map from (..., latent) to (..., pixel), with an `approximate` twin in bfloat16.

    Given some latents `probes` (batch, latent), a module that is a perceptron runs as one, and
    one that cannot run on the `device` has its `place` on the CPU, with a warning.
    """

    def __init__(
        self, module: nn.Module, device: torch.device, probes: Tensor | None = None
    ) -> None:
        self.place, self._source, self._device, layers = device, module, device, None
        if probes is not None:
            try:
                layers = read(copied(module, device), probes)
            except (TypeError, RuntimeError) as error:
                if out_of_memory(error) or re.search(_CUDA_FAULT, str(error)):
                    raise
                # NumPy, or tensors that are not buffers. Any other fault comes up again there.
                self.place = torch.device("cpu")
                if device != self.place:
                    warnings.warn(_STAYS_ON_CPU.format(described(error)), stacklevel=2)
        self.module = frozen(module, self.place)
        self.perceptron = None if layers is None else Perceptron(layers, approximate=False)

    def _twin(self, **changes: Any) -> "Decoder":
        twin = copy.copy(self)
        vars(twin).pop("approximate", None)
        vars(twin).update(changes)
        return twin

    @cached_property
    def approximate(self) -> "Decoder | None":
        if not fast_bfloat16(self.place):
            return None
        if self.perceptron:
            return self._twin(perceptron=Perceptron(self.perceptron.layers, approximate=True))
        return self._twin(module=frozen(self._source, self.place, approximate=True))

    def split(self) -> tuple["Decoder", Linear | None]:
        """The map to the last hidden layer and the linear one from there, if it ends in one that
        does not narrow. Otherwise, itself and None."""
        if not (self.perceptron and self.perceptron.layers):
            return self, None
        *body, head = self.perceptron.layers
        if isinstance(head, Linear) and head.weight.shape[-1] <= len(head.bias):
            return self._twin(perceptron=Perceptron(body, approximate=False)), head
        return self, None

    def __call__(self, z: Tensor) -> Tensor:
        flat = z.reshape(-1, z.shape[-1])
        if self.perceptron is None:
            with _TURN:
                decoded = self.module(flat.to(self.place)).to(self._device, torch.float32)
        elif z.requires_grad and torch.is_grad_enabled():
            decoded = _WrittenOutBackward.apply(flat, self.perceptron)
        else:
            decoded = self.perceptron(flat).float()
        return decoded.reshape(*z.shape[:-1], -1)

    def vjp(self, z: Tensor) -> tuple[Tensor, Backward | None]:
        """The decoded images, and the way back for a gradient unless the module has none.

        The images of an approximate twin may be in bfloat16.
        """
        if self.perceptron:
            flat, backward = self.perceptron.vjp(z.detach().reshape(-1, z.shape[-1]))
            return flat.view(*z.shape[:-1], -1), lambda g: backward(g.reshape(flat.shape)).view_as(
                z
            )
        with torch.enable_grad():
            z = z.detach().requires_grad_()
            decoded = self(z)
        if not decoded.requires_grad:
            return decoded, None
        return decoded.detach(), lambda g: torch.autograd.grad(decoded, z, g.to(decoded))[0]
