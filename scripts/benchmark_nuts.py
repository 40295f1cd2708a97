"""Effective samples a second: our sampler against BlackJAX's NUTS, on the same posteriors.

Both get the deblurring posterior with the global residual, in the same whitened form. Warm-up
counts for both, and JAX's compilation does not. An observation's effective sample size is the
smallest over the latent coordinates and the potential. Needs the `benchmark` extra, and an MLP.
"""

import time

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import torch
from problems import header, images, parser, row, suite

import latentinv as li
from latentinv.diagnostics.convergence import effective_size
from latentinv.inference.measurement import Measurements
from latentinv.inference.model import Model
from latentinv.inference.passes import GlobalPass
from latentinv.priors.vae import SHARPNESS
from latentinv.tensors import stream

CHAINS, WARM_UP, DRAWS = 4, 300, 500


def jax_log_density(prior, rows):
    dense = [m for m in prior.unit_field().modules() if isinstance(m, torch.nn.Linear)]
    layers = [(jnp.asarray(m.weight.numpy()), jnp.asarray(m.bias.numpy())) for m in dense]
    rows = jnp.asarray(rows.float().numpy())

    def log_density(z, data):
        hidden = z
        for weight, bias in layers[:-1]:
            hidden = jax.nn.silu(weight @ hidden + bias)
        field = (layers[-1][0] @ hidden + layers[-1][1]) * (SHARPNESS / 4)
        image = (jax.nn.softplus(field) - jax.nn.softplus(field - SHARPNESS)) / SHARPNESS
        return -(jnp.sum((data - rows @ image) ** 2) + jnp.sum(z**2)) / 2

    return log_density


def nuts_chain(log_density, dim, diagonal):
    def chain(key, data):
        def density(z):
            return log_density(z, data)

        start, warm, main = jax.random.split(key, 3)
        adaptation = blackjax.window_adaptation(blackjax.nuts, density, diagonal)
        (state, tuned), _ = adaptation.run(warm, jax.random.normal(start, (dim,)), WARM_UP)
        kernel = blackjax.nuts(density, **tuned)

        def step(state, key):
            state, _ = kernel.step(key, state)
            return state, jnp.append(state.position, state.logdensity)

        return jax.lax.scan(step, state, jax.random.split(main, DRAWS))[1]

    return jax.jit(chain)


def main():
    arguments = parser(__doc__, count=16)
    arguments.add_argument("--nuts-count", type=int, default=4, help="how many of them NUTS runs")
    args = arguments.parse_args()
    prior = li.load_prior(args.checkpoint).with_covariance("global")
    operator, noise = suite(prior.shape)["blur"]
    y = li.simulate(images(args.dataset, args.root, "test")[: args.count], operator, noise)
    model = Model(prior, torch.device("cpu"))
    group = model.group(Measurements.of(y, operator, noise), torch.arange(len(y)))
    problem = GlobalPass(model, group, seed=0)
    target = problem.target(problem.group.problem.data)
    data = jnp.asarray(target.data.float().numpy())
    log_density = jax_log_density(prior, problem.rows)
    z = target.prior_draws(1, stream(0))
    ours = float((target.log_likelihood(z) - z.square().sum(-1) / 2)[0])
    np.testing.assert_allclose(log_density(jnp.asarray(z[0, 0].numpy()), data[0]), ours, rtol=1e-3)

    header("sampler", "observations", "seconds", "effective samples a second")
    rates = {}

    def report(name, count, start, size):
        seconds = time.perf_counter() - start
        rates[name] = float(size.sum()) / seconds
        row(name, count, f"{seconds:.1f}", f"{rates[name]:.0f}")

    start = time.perf_counter()
    report("langevin", len(y), start, li.samplers.Langevin().run(target, stream(0)).ess)
    keys = jax.random.split(jax.random.key(0), (args.nuts_count, CHAINS))
    for name, diagonal in ("NUTS, diagonal mass", True), ("NUTS, dense mass", False):
        chain = nuts_chain(log_density, target.dim, diagonal).lower(keys[0, 0], data[0]).compile()
        start = time.perf_counter()
        draws = np.array([[chain(key, data[i]) for key in own] for i, own in enumerate(keys)])
        report(name, len(keys), start, effective_size(torch.from_numpy(draws)).amin(1))
    print(f"\nRatio to the better NUTS: {rates.pop('langevin') / max(rates.values()):.1f}")


if __name__ == "__main__":
    main()
