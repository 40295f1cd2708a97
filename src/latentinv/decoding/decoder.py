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
from latentinv.decoding.tracing import traced_layers
from latentinv.errors import described, out_of_memory
from latentinv.system.devices import fast_bfloat16

# A user's module need not be thread-safe, so one thread at a time runs it.
_MODULE_LOCK = threading.RLock()
# These errors come from the GPU or its libraries, and say nothing about the decoder.
_CUDA_FAULT = "CUDA (driver )?error|cuDNN error|CU(BLAS|DNN)_STATUS"
_STAYS_ON_CPU = (
    "The decoder cannot run on the GPU ({}), so it runs on the CPU, which is slower. To move it, "
    "write it in torch and keep its tensors in nn.Buffer."
)


class _PerceptronFunction(torch.autograd.Function):
    """Lets autograd through a perceptron, by the perceptron's own vector-Jacobian product."""

    @staticmethod
    def forward(ctx: Any, z: Tensor, perceptron: Perceptron) -> Tensor:
        decoded, ctx.backward = perceptron.vjp(z)
        # The output would otherwise hold a reference to itself, through its own graph.
        return decoded.to(torch.float32, copy=True)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.backward(gradient), None


class Decoder:
    """A frozen copy of `module`, as a map from (..., latent) to (..., pixel) on `device`.

    With typical latents `probes` (batch, latent), the module is traced. If it proves to be a
    multilayer perceptron, it runs as `perceptron`, without autograd. If it cannot run on `device`,
    it runs on the CPU, with a warning. `place` is where it runs.
    """

    def __init__(
        self, module: nn.Module, device: torch.device, probes: Tensor | None = None
    ) -> None:
        self.place, self._source, self._device, layers = device, module, device, None
        if probes is not None:
            try:
                layers = traced_layers(copied(module, device), probes)
            except (TypeError, RuntimeError) as error:
                if out_of_memory(error) or re.search(_CUDA_FAULT, str(error)):
                    raise
                # The module may call NumPy, or hold tensors that are not buffers and so stayed on
                # the CPU. Any other fault is raised again when it runs there.
                self.place = torch.device("cpu")
                if device != self.place:
                    warnings.warn(_STAYS_ON_CPU.format(described(error)), stacklevel=2)
        self.module = frozen(module, self.place)
        self.perceptron = None if layers is None else Perceptron(layers, approximate=False)

    def _replaced(self, **changes: Any) -> "Decoder":
        """A copy with other attributes, and without the cached `approximate` of this one."""
        other = copy.copy(self)
        vars(other).pop("approximate", None)
        vars(other).update(changes)
        return other

    @cached_property
    def approximate(self) -> "Decoder | None":
        """The same map with its large layers in bfloat16, or None if that would not be faster."""
        if not fast_bfloat16(self.place):
            return None
        if self.perceptron:
            return self._replaced(perceptron=Perceptron(self.perceptron.layers, approximate=True))
        return self._replaced(module=frozen(self._source, self.place, approximate=True))

    def split(self) -> tuple["Decoder", Linear | None]:
        """The decoder up to its last hidden layer, and the affine layer from there to the image.

        A caller can then multiply that layer into a linear operator once, and never form images.
        If there is no such layer, or it has more inputs than outputs, this gives itself and None.
        """
        if not (self.perceptron and self.perceptron.layers):
            return self, None
        *body, head = self.perceptron.layers
        if isinstance(head, Linear) and head.weight.shape[-1] <= len(head.bias):
            return self._replaced(perceptron=Perceptron(body, approximate=False)), head
        return self, None

    def restricted(self, outputs: Tensor) -> "Decoder | None":
        """The decoder of only the `outputs` that are marked, or None unless it is a perceptron."""
        layers = list(self.perceptron.layers) if self.perceptron else []
        # Whatever follows the last dense layer acts on each value by itself.
        for number, layer in reversed(list(enumerate(layers))):
            if isinstance(layer, Linear):
                layers[number] = Linear(layer.weight[outputs], layer.bias[outputs])
                if layer.dense:
                    return self._replaced(perceptron=Perceptron(layers, approximate=False))
        return None

    def __call__(self, z: Tensor) -> Tensor:
        flat = z.reshape(-1, z.shape[-1])
        if self.perceptron is None:
            with _MODULE_LOCK:
                decoded = self.module(flat.to(self.place)).to(self._device, torch.float32)
        elif z.requires_grad and torch.is_grad_enabled():
            decoded = _PerceptronFunction.apply(flat, self.perceptron)
        else:
            decoded = self.perceptron(flat).float()
        return decoded.reshape(*z.shape[:-1], -1)

    def vjp(self, z: Tensor) -> tuple[Tensor, Backward | None]:
        """The decoded images, and the vector-Jacobian product at `z`.

        That is None if autograd cannot follow the module. The images of an `approximate` decoder
        may be in bfloat16.
        """
        if self.perceptron:
            flat, backward = self.perceptron.vjp(z.detach().reshape(-1, z.shape[-1]))
            images = flat.view(*z.shape[:-1], -1)
            return images, lambda g: backward(g.reshape(flat.shape)).view_as(z)
        with torch.enable_grad():
            z = z.detach().requires_grad_()
            decoded = self(z)
        if not decoded.requires_grad:
            return decoded, None

        @torch.enable_grad()
        def through_autograd(gradient: Tensor) -> Tensor:
            return torch.autograd.grad((decoded * gradient.detach()).sum(), z)[0]

        return decoded.detach(), through_autograd
