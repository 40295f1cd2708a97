"""Each private or undocumented part of torch that we use may vanish or change."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn

from latentinv.decoding import Decoder, activations, frozen
from latentinv.linalg import products
from latentinv.system.devices import fast_bfloat16

CPU = torch.device("cpu")


def failing(*arguments):
    raise RuntimeError("no such overload")


def operator(function):
    return SimpleNamespace(default=function)


def assert_decodes_like(decode, module):
    z, gradient = torch.randn(9, 5, requires_grad=True), torch.randn(9, 30)
    output, vjp = decode.vjp(z)
    torch.testing.assert_close(output, module(z))
    torch.testing.assert_close(vjp(gradient), torch.autograd.grad(module(z), z, gradient)[0])


@pytest.fixture
def module():
    return nn.Sequential(nn.Linear(5, 20), nn.SiLU(), nn.Linear(20, 30))


@pytest.fixture
def retried():
    """Has oneDNN tried afresh, in the test and after it."""
    products._onednn_works.cache_clear()
    yield
    products._onednn_works.cache_clear()


@pytest.mark.parametrize(
    ("name", "replacement"),
    [
        ("_linear_pointwise", None),
        ("_linear_pointwise", operator(failing)),
        ("_linear_pointwise", operator(lambda x: x)),
        ("_linear_pointwise", operator(lambda x, weight, *rest: x @ weight.to_dense().T)),
        ("_reorder_linear_weight", None),
        ("_reorder_linear_weight", failing),
        ("_reorder_linear_weight", lambda weight, batch: weight.flip(0)),
    ],
    ids=["gone", "failing", "other arguments", "no bias", "no packing", "bad packing", "reordered"],
)
def test_products_do_without_onednn(name, replacement, module, monkeypatch, retried):
    names = {"_linear_pointwise", "_reorder_linear_weight"} - {name}
    operators = {own: getattr(torch.ops.mkldnn, own, None) for own in names}
    operators |= {name: replacement} if replacement else {}
    monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace(**operators))
    x, weights = torch.randn(3, 4, 5), torch.randn(3, 6, 5)
    torch.testing.assert_close(products.product(x, weights[0]), x @ weights[0].T)
    each, index = products.Constant(weights, torch.float32), torch.tensor([2, 0])
    torch.testing.assert_close(each.subset(index)(x[index]), (x @ weights.mT)[index])
    for probes in None, torch.randn(16, 5):
        assert_decodes_like(Decoder(module, CPU, probes), module)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN")
def test_this_torch_needs_no_fallback(retried):
    """The fallbacks are silent, so only this shows that an upgrade has cost speed."""
    assert products._onednn_works(torch.float32)
    assert not frozen._may_have_hooks(nn.Linear(2, 2))


@pytest.mark.parametrize(
    ("functions", "expected"),
    [
        ({"get_capabilities": lambda: {"avx512_bf16": True}}, True),
        ({"get_capabilities": lambda: {"neon": True}}, False),
        ({"_is_avx512_bf16_supported": lambda: True}, True),
        ({"_is_avx512_bf16_supported": failing}, False),
        ({}, False),
    ],
)
def test_bfloat16_is_used_only_if_torch_vouches_for_it(functions, expected, monkeypatch):
    monkeypatch.setattr(torch, "cpu", SimpleNamespace(**functions))
    assert fast_bfloat16(CPU) is expected


@pytest.mark.parametrize("renamed", [False, True])
def test_a_layer_keeps_its_hooks(renamed, module, monkeypatch):
    module[0].register_forward_hook(lambda layer, inputs, output: 2 * output)
    module[2].register_forward_pre_hook(lambda layer, inputs: inputs[0] + 1)
    if renamed:
        # torch cannot run a layer without these attributes, so we look for others instead.
        monkeypatch.setattr(frozen, "_HOOK_ATTRIBUTES", ("_gone", "_gone_too"))
    assert_decodes_like(Decoder(module, CPU), module)


@pytest.mark.parametrize(
    "kernels",
    [{}, {"silu_backward": operator(failing)}, {"silu_backward": operator(lambda g, x: g)}],
    ids=["gone", "failing", "wrong"],
)
def test_autograd_stands_in_for_an_activations_kernel(kernels, module, monkeypatch):
    monkeypatch.setattr(activations, "aten", SimpleNamespace(**kernels))
    decode = Decoder(module, CPU, torch.randn(16, 5))
    assert decode.perceptron is None
    assert_decodes_like(decode, module)
