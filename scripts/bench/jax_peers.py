"""BlackJAX's samplers, as peers: see `field.py`."""

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from bench.to_jax import to_jax


def _log_density(plain):
    decode, rows = to_jax(plain.decoder, plain.dim), jnp.asarray(plain.rows.numpy())

    def given(data):
        return lambda z: -(jnp.sum((data - rows @ decode(z)) ** 2) + jnp.sum(z**2)) / 2

    z = torch.randn(1, plain.dim)
    theirs = given(plain.data[0].numpy())(jnp.asarray(z[0].numpy()))
    np.testing.assert_allclose(-theirs, plain.potential(z, 0)[0], rtol=1e-3)
    return given


def _rounds(plain, warm, advance, chains, alone=False, together=1):
    """Compile both functions of (key, state, data).

    If `alone`, they take one chain at a time. `together` observations run as one.
    """
    shape = (plain.dim,) if alone else (chains, plain.dim)
    warm, advance = (jax.vmap(function, (None, 0, 0)) for function in (warm, advance))
    key, data = jax.random.key(0), jnp.zeros((together, plain.data.shape[1]))
    like = key, jnp.zeros((together, *shape)), data
    advance = jax.jit(advance).lower(key, jax.eval_shape(warm, *like), data).compile()
    warm = jax.jit(warm).lower(*like).compile()

    def run(index, starts):
        data, keys = jnp.asarray(plain.data[index].numpy()), map(jax.random.key, range(2**30))
        starts = jnp.asarray(starts.repeat(1, chains // starts.shape[1], 1).numpy())
        states = [warm(next(keys), z, data) for z in (starts.swapaxes(0, 1) if alone else [starts])]
        while True:
            states, draws = zip(*(advance(next(keys), own, data) for own in states), strict=True)
            yield torch.from_numpy(np.stack(draws, 1) if alone else np.array(draws[0]))

    return run


def nuts(plain, diagonal, chains, alone, warm_up, depth=8):
    given, draws = _log_density(plain), 256 // chains

    def warm(key, start, data):
        return blackjax.window_adaptation(
            blackjax.nuts,
            given(data),
            diagonal,
            initial_step_size=0.02,
            max_num_doublings=depth,
            adaptation_info_fn=lambda *unused: None,
        ).run(key, start, warm_up)[0]

    def advance(key, tuned, data):
        settings = tuned.parameters | {"max_num_doublings": depth}
        kernel = blackjax.nuts(given(data), **settings)

        def step(state, key):
            state = kernel.step(key, state)[0]
            return state, state.position

        state, z = jax.lax.scan(step, tuned.state, jax.random.split(key, draws))
        return tuned._replace(state=state), z

    def vectorised(function):
        return lambda key, state, data: jax.vmap(function, (0, 0, None))(
            jax.random.split(key, chains), state, data
        )

    functions = (warm, advance) if alone else map(vectorised, (warm, advance))
    return _rounds(plain, *functions, chains, alone)


def chees(plain, chains, warm_up, depth=8, draws=16, together=1):
    given = _log_density(plain)

    def warm(key, starts, data):
        adaptation = blackjax.chees_adaptation(
            given(data),
            chains,
            mass_matrix_estimation="diagonal",
            max_leapfrog_steps=2**depth,
            adaptation_info_fn=lambda *unused: None,
        )
        optimiser = optax.adam(0.25, b1=0, b2=0.95)
        states, tuned = adaptation.run(key, starts, 0.02, optimiser, warm_up)[0]
        steps = tuned["integration_steps_params"][0]
        return states, tuned["step_size"], tuned["inverse_mass_matrix"], steps

    def advance(key, tuned, data):
        states, size, inverse_mass, steps = tuned

        def step(states, keys):
            # All chains share the jittered length, or each would wait for the longest.
            count = jnp.ceil(jax.random.uniform(keys[0]) * steps).astype(int)
            kernel = blackjax.hmc(given(data), size, inverse_mass, count)
            moved = jax.vmap(kernel.step)(keys[1:], blackjax.mcmc.hmc.HMCState(*states[:3]))[0]
            return states._replace(**moved._asdict()), moved.position

        states, z = jax.lax.scan(step, states, jax.random.split(key, (draws, 1 + chains)))
        return (states, *tuned[1:]), z.swapaxes(0, 1)

    return _rounds(plain, warm, advance, chains, together=together)
