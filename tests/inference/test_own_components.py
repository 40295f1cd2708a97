"""Decoders and operators as users write them."""

import numpy as np
import pytest
import torch
from linear_problem import LinearProblem
from torch import nn

import latentinv as li

SHAPE = (1, 2, 3)


def invert(decoder, operator=None):
    prior = li.Prior(decoder, 2, SHAPE, residual=0.1 * torch.eye(6))
    operator = operator or li.operators.Identity(SHAPE)
    return li.invert(torch.zeros(SHAPE), operator, li.GaussianNoise(1.0), prior)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_decoder_is_used_in_evaluation_mode_and_left_as_it_was():
    decoder = nn.Sequential(
        nn.utils.weight_norm(nn.Linear(2, 8)),
        nn.BatchNorm1d(8),
        nn.Dropout(),
        nn.Unflatten(1, (2, 4)),
        nn.Linear(4, 3),
        nn.ReLU(inplace=True),
    )
    post = invert(decoder)
    assert post.converged.all()
    assert torch.equal(post.prior.sample(4), post.prior.sample(4))
    assert decoder.training
    assert not decoder[1].running_mean.any()


def test_a_decoder_with_its_axes_in_another_order_is_refused():
    with pytest.raises(li.InputError, match=r"\(3, 2, 1\)"):
        invert(nn.Sequential(nn.Linear(2, 6), nn.Unflatten(1, (3, 2, 1))))


def test_pcn_inverts_with_a_decoder_and_an_operator_in_numpy():
    problem = LinearProblem()
    weight, bias = (part.detach().numpy() for part in problem.prior.decoder.parameters())
    matrix = problem.operator.matrix.numpy()

    class Decoder(nn.Module):
        def forward(self, z):
            return torch.from_numpy(z.detach().numpy() @ weight.T + bias)

    class Operator(li.operators.LinearOperator):
        def measure(self, x):
            return torch.from_numpy(x.flatten(1).numpy() @ matrix.T)

        def back_project(self, y):
            return torch.from_numpy(y.numpy() @ matrix)

    problem.prior.decoder, problem.operator = Decoder(), Operator(problem.shape, (len(matrix),))
    post = problem.invert(sampler=li.samplers.PCN())
    assert np.abs((post.mean.flatten(1).numpy() - problem.mean) / problem.std).max() < 4.5 / 20
    np.testing.assert_allclose(post.log_evidence, problem.log_evidence, atol=0.05)


@pytest.mark.parametrize("bias", [False, True])
def test_an_operator_may_hold_float32_layers_but_must_be_linear(bias):
    class Operator(li.operators.LinearOperator):
        def __init__(self):
            super().__init__(SHAPE, SHAPE)
            self.layer = nn.Conv2d(1, 1, 1, bias=bias)

        def measure(self, x):
            return self.layer(x)

        back_project = measure

    if bias:
        with pytest.raises(li.InputError, match="not linear"):
            invert(nn.Linear(2, 6), Operator())
    else:
        assert invert(nn.Linear(2, 6), Operator()).converged.all()
