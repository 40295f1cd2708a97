import pytest
import torch
from torch import nn
from torch.nn import functional as F

from latentinv.decoding import Decoder
from latentinv.priors.vae import Affine, SoftClip

CPU = torch.device("cpu")


class Written(nn.Module):
    """Two layers, joined by any code."""

    def __init__(self, code):
        super().__init__()
        self.first, self.last, self.code = nn.Linear(5, 256), nn.Linear(256, 256), code
        self.norm, self.gain = nn.BatchNorm1d(256), nn.Parameter(torch.rand(256) + 0.5)
        self.norm.running_mean.normal_()

    def forward(self, z):
        return self.code(self, self.first(z))


def between(function):
    return lambda own, h: own.last(function(h))


PERCEPTRONS = {
    **{
        name: between(bend)
        for name, bend in {
            "silu": F.silu,
            "relu in place": nn.ReLU(inplace=True),
            "leaky": nn.LeakyReLU(0.2),
            "elu": nn.ELU(0.7),
            "gelu": nn.GELU(),
            "gelu by tanh": nn.GELU("tanh"),
            "softplus": nn.Softplus(3),
            "tanh": torch.tanh,
            "clip": SoftClip(),
            "linear": Affine(1.0, -2.0),
        }.items()
    },
    "reshaped": lambda own, h: own.last(h.tanh()).sigmoid().view(h.size(0), 1, 16, 16),
    "scaled": lambda own, h: 1 - own.last(own.norm(h).relu() * own.gain).tanh() / 3,
    "scaled in place": lambda own, h: own.last(h.mul_(2).relu_()).add_(1),
}
OTHERS = {
    "skip": lambda own, h: h + own.last(h.tanh()),
    "gated": lambda own, h: own.last(h * h.sigmoid()),
    "squared": lambda own, h: own.last(h * h),
    "normalised": between(nn.LayerNorm(256)),
    "inverted": lambda own, h: 1 / (2 + own.last(h).tanh()),
    "floored": lambda own, h: own.last(h) + h.div(1, rounding_mode="floor"),
    "transposed": lambda own, h: own.last(h.relu()).view(-1, 16, 16).mT,
    # These two differ from a perceptron only where no probe lands.
    "clamped far out": lambda own, h: own.last(h.clamp_max(8)),
    "branching": lambda own, h: own.last(h.tanh() if h.max() < 8 else h),
}


@pytest.mark.parametrize("name", [*PERCEPTRONS, *OTHERS])
def test_a_module_keeps_its_values_and_gradients(name):
    module = Written((PERCEPTRONS | OTHERS)[name]).eval()
    decode = Decoder(module, CPU, torch.randn(16, 5))
    assert (decode.perceptron is not None) == (name in PERCEPTRONS)
    z, pull = (6 * torch.randn(9, 5)).requires_grad_(), torch.randn(9, 256)
    wanted = module(z).reshape(9, -1)
    (gradient,) = torch.autograd.grad(wanted, z, pull)
    found, back = decode.vjp(z)
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)
    for ours in back(pull), torch.autograd.grad(decode(z), z, pull)[0]:
        assert (ours - gradient).norm() < 1e-4 * gradient.norm()
    if decode.approximate:
        assert (decode.approximate.vjp(z)[1](pull) - gradient).norm() < 0.05 * gradient.norm()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_traced_module_decodes():
    module, z = nn.Sequential(nn.Linear(5, 20), nn.SiLU(), nn.Linear(20, 30)), torch.randn(16, 5)
    torch.testing.assert_close(Decoder(torch.jit.trace(module, z), CPU, z)(z), module(z))


def test_the_last_linear_map_splits_off():
    module = nn.Sequential(nn.Linear(5, 20), nn.SiLU(), nn.Linear(20, 30), Affine(1.0, 3.0))
    z = torch.randn(16, 5)
    body, (weight, bias) = Decoder(module, CPU, z).split()
    torch.testing.assert_close((body(z).double() @ weight.T + bias).float(), module(z))
