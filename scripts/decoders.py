"""Time a decoder's value and vector-Jacobian product: latentinv's ways, and torch's own.

Each time is the median over `--count` rounds of CPU time on one thread. A round runs every
candidate in turn, so that a busy machine slows them alike. `torch.compile` needs a C++ compiler.
"""

import argparse
import itertools
import math
import os
import statistics
import tempfile
import time

import torch
from problems import header, row
from torch import nn

import latentinv as li
from latentinv.decoding import Decoder
from latentinv.decoding.frozen import copied
from latentinv.system.devices import fast_bfloat16
from latentinv.system.memory import retain_freed_memory

CPU = torch.device("cpu")
# The chains of one observation, and those of a block of 16.
BATCHES = 32, 512
# A timing covers this many latents, which makes it long enough for the clock.
LATENTS_A_TIMING = 2048
CANDIDATES = "Traced", "Not traced", "`func.vjp`", "`compile`", "`compile`, frozen"


def decoders(prior):
    """Modules from (batch, latent) to (batch, output), by name."""
    pixels = math.prod(prior.shape)
    plain = [nn.Linear(prior.latent_dim, 256), nn.ReLU(), nn.Linear(256, 512), nn.ReLU()]
    # The tracer joins this matrix to the last linear layer, as inference does with an operator.
    operator = nn.Linear(pixels, pixels // 4, bias=False)
    return {
        "Prior": nn.Sequential(prior.unit_decoder(), nn.Flatten()),
        "Prior and operator": nn.Sequential(prior.unit_field(), nn.Flatten(), operator),
        "Plain MLP": nn.Sequential(*plain, nn.Linear(512, pixels), nn.Sigmoid()),
    }


def candidates(module, probes, dtype):
    """Functions from latents and a gradient at the output to the output and the latents' gradient.

    They are in the order of `CANDIDATES`.
    """
    plain, half = copied(module, CPU), dtype == torch.bfloat16
    # Weights that are converted once are faster than autocast.
    for layer in plain.modules():
        if half and isinstance(layer, nn.Linear):
            layer.to(dtype).register_forward_pre_hook(lambda _, inputs: inputs[0].to(dtype))

    def ours(decoder):
        decoder = decoder.approximate if half else decoder

        def evaluate(z, gradient):
            output, vjp = decoder.vjp(z)
            return output, vjp(gradient)

        return evaluate

    def functional(z, gradient):
        output, vjp = torch.func.vjp(plain, z)
        return output, vjp(gradient.to(output.dtype))[0]

    compiled_module = torch.compile(plain, dynamic=False)

    def compiled(z, gradient):
        output = compiled_module(z := z.detach().requires_grad_())
        return output, torch.autograd.grad(output, z, gradient.to(output.dtype))[0]

    # One graph for both passes, in which the compiler may treat the weights as constants.
    whole = torch.no_grad()(torch.compile(functional, dynamic=False, options={"freezing": True}))
    traced, untraced = ours(Decoder(module, CPU, probes)), ours(Decoder(module, CPU))
    return traced, untraced, functional, compiled, whole


def cpu_seconds():
    """Those of this process and of the compilers that it has run."""
    return sum(os.times()[:4])


def measure(module, latent_dim, batch, dtype, rounds):
    """Each candidate's microseconds a call, and its seconds for the first call."""
    torch.compiler.reset()
    z = torch.randn(batch, latent_dim, requires_grad=True)
    gradient = torch.randn_like(output := module(z))
    expected, z = torch.autograd.grad(output, z, gradient)[0], z.detach()
    functions, first = candidates(module, z, dtype), []
    for function in functions:
        start = cpu_seconds()
        error = (function(z, gradient)[1] - expected).norm() / expected.norm()
        first.append(cpu_seconds() - start)
        assert error < (0.2 if dtype == torch.bfloat16 else 0.01), error
    calls, times = LATENTS_A_TIMING // batch, [[] for _ in functions]
    for _, (function, own) in itertools.product(range(rounds), zip(functions, times, strict=True)):
        # This call brings the candidate's weights back into the processor's cache.
        function(z, gradient)
        start = time.process_time()
        for _ in range(calls):
            function(z, gradient)
        own.append(1e6 * (time.process_time() - start) / calls)
    return [statistics.median(own) for own in times], first


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("--count", type=int, default=11)
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    retain_freed_memory()
    prior = li.load_prior(args.checkpoint)
    types = [torch.float32, torch.bfloat16] if fast_bfloat16(CPU) else [torch.float32]
    header("Decoder", "Type", "Latents", *CANDIDATES, "Compiling (s)")
    for (name, module), dtype, batch in itertools.product(decoders(prior).items(), types, BATCHES):
        times, first = measure(module, prior.latent_dim, batch, dtype, args.count)
        compiling = ", ".join(f"{seconds:.1f}" for seconds in first[-2:])
        kind = str(dtype).removeprefix("torch.")
        row(name, kind, batch, *(f"{own:,.0f}" for own in times), compiling)


if __name__ == "__main__":
    # An empty cache makes the compiler do all its work, and one thread keeps it in this process.
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=cache, TORCHINDUCTOR_COMPILE_THREADS="1")
        main()
