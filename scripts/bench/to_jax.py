"""A torch decoder as a JAX function of one latent."""

import operator

import jax
import jax.numpy as jnp
import torch


def _convolution(x, weight, bias, stride, padding, *unused):
    """Channels-last, which XLA prefers on a CPU."""
    x, weight = x.transpose(0, 2, 3, 1), weight.transpose(2, 3, 1, 0)
    sides, layout = [(p, p) for p in padding], ("NHWC", "HWIO", "NHWC")
    result = jax.lax.conv_general_dilated(x, weight, stride, sides, dimension_numbers=layout)
    return (result + bias).transpose(0, 3, 1, 2)


def _slice(x, axis=0, start=None, stop=None):
    return x[(slice(None),) * (axis % x.ndim) + (slice(start, stop),)]


def _expand(x, sizes):
    return jnp.broadcast_to(
        x, [n if n >= 0 else own for n, own in zip(sizes, x.shape, strict=True)]
    )


OPERATIONS = {
    "add": operator.add,
    "mul": operator.mul,
    "div": operator.truediv,
    "addmm": lambda bias, x, weight: x @ weight + bias,
    "mm": operator.matmul,
    "sigmoid": jax.nn.sigmoid,
    "log": jnp.log,
    "view": jnp.reshape,
    "permute": jnp.transpose,
    "unsqueeze": jnp.expand_dims,
    "cat": jnp.concatenate,
    "convolution": _convolution,
    "slice": _slice,
    "expand": _expand,
    "clone": lambda x: x,
    "alias": lambda x: x,
    "_assert_tensor_metadata": lambda *unused: None,
}


def to_jax(decoder, dim):
    program = torch.export.export(decoder, (torch.zeros(1, dim),)).run_decompositions()
    stored = program.state_dict | program.constants
    constants = {
        spec.arg.name: jnp.asarray(stored[spec.target].numpy())
        for spec in program.graph_signature.input_specs
        if spec.target
    }

    def decode(z):
        values = {}
        for node in program.graph.nodes:
            arguments = torch.fx.node.map_arg(node.args, lambda other: values[other.name])
            if node.op == "placeholder":
                values[node.name] = constants.get(node.name, z[None])
            elif node.op == "output":
                return arguments[0][0].ravel()
            else:
                values[node.name] = OPERATIONS[node.target.__name__.split(".")[0]](*arguments)

    return decode
