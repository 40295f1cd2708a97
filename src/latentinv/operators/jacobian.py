"""The derivative of a forward map at one image, as a linear operator without a matrix."""

import torch
from torch import Tensor, nn

from latentinv.operators.base import ForwardMap, LinearOperator
from latentinv.operators.nonlinear import Transmission


def derivative(operator: ForwardMap, x: Tensor) -> LinearOperator:
    """That at the float32 image `x` (*shape), which is on the operator's device."""
    if isinstance(operator, LinearOperator):
        return operator
    if type(operator) is Transmission:
        return _Weighted(operator.lines, -operator.pixel_size * operator(x))
    return _Jacobian(operator, x)


class _Weighted(LinearOperator):
    """A linear operator, and then a weight for each measured value."""

    def __init__(self, inner: LinearOperator, weights: Tensor) -> None:
        super().__init__(inner.shape, inner.output_shape)
        self.inner, self.weights = inner, nn.Buffer(weights)
        self.in_torch = True

    def measure(self, x: Tensor) -> Tensor:
        return self.inner(x) * self.weights.to(x)

    def back_project(self, y: Tensor) -> Tensor:
        return self.inner.adjoint(y * self.weights.to(y))

    def stiffness(self, frequencies: Tensor) -> Tensor | None:
        inner = self.inner.stiffness(frequencies)
        return None if inner is None else inner * self.weights.to(inner).square()


class _Jacobian(LinearOperator):
    """Products with any map's Jacobian, by automatic differentiation in float32."""

    float32_only = True

    def __init__(self, operator: ForwardMap, x: Tensor) -> None:
        super().__init__(operator.shape, operator.output_shape)
        # In a tuple, these keep their type and device when this module is converted.
        self._at, self.in_torch = (operator, x.detach()), True

    def measure(self, x: Tensor) -> Tensor:
        # This form differentiates twice in reverse, which more functions support than forward mode.
        operator, centre = self._at
        points = centre.expand(len(x), *self.shape).clone()
        found = torch.autograd.functional.jvp(operator, points, x.to(centre))[1]
        return found.to(x).nan_to_num(0, 0, 0)

    def back_project(self, y: Tensor) -> Tensor:
        operator, centre = self._at
        points = centre.expand(len(y), *self.shape).clone()
        found = torch.autograd.functional.vjp(operator, points, y.to(centre))[1]
        return found.to(y).nan_to_num(0, 0, 0)

    def dense(self) -> Tensor:
        operator, centre = self._at
        return operator.jacobian(centre).cpu()
