"""Pyro's NUTS and deepinv's ULA, as peers: see `field.py`."""

import subprocess
import sys
import tempfile
from pathlib import Path

import torch


def pyro_nuts(plain, warm_up=100, depth=7, draws=25):
    """One chain, which spares Pyro the warm-up of three more."""
    from pyro.infer import NUTS

    def run(index, starts):
        def potential(values):
            return plain.potential(values["z"][None], index[0])[0]

        kernel = NUTS(potential_fn=potential, step_size=0.02, max_tree_depth=depth)
        kernel.initial_params = values = {"z": starts[0, 0].clone()}
        with torch.enable_grad():
            kernel.setup(warm_up)
        for size in warm_up, *[draws] * 10**4:
            with torch.enable_grad():
                z = [(values := kernel.sample(values))["z"].detach() for _ in range(size)]
            if size == draws:
                yield torch.stack(z)[None, None]

    return run


def deepinv_ula(plain, chains=32, burn_in=1000, draws=16, thinning=25):
    """The step is the inverse of the greatest curvature at the start, as deepinv advises."""
    import deepinv

    class Standard(deepinv.optim.Prior):
        def grad(self, z, *unused):
            return z

    class Misfit(deepinv.optim.DataFidelity):
        def grad(self, z, y, physics):
            with torch.enable_grad():
                z = z.detach().requires_grad_()
                return torch.autograd.grad((plain.measured(z) - y).square().sum() / 2, z)[0]

    def run(index, starts):
        axes = torch.eye(plain.dim) * 2**-7
        slopes = (plain.measured(starts[0, :1] + axes) - plain.measured(starts[0, :1])) * 2**7
        step = 1 / (1 + float(torch.linalg.matrix_norm(slopes, 2)) ** 2)
        iterator = deepinv.sampling.ULAIterator({"step_size": step, "alpha": 1, "sigma": 0})
        state = {"x": starts[0].repeat(chains // starts.shape[1], 1)}
        parts = plain.data[index], None, Misfit(), Standard(), 0

        def after(steps):
            for _ in range(steps):
                state.update(iterator(state, *parts))
            return state["x"]

        after(burn_in)
        while True:
            yield torch.stack([after(thinning) for _ in range(draws)], 1)[None]

    return run


def elsewhere(python, plain, index, starts, patience):
    """`timed` for deepinv's ULA, in the environment of another `python`."""
    with tempfile.TemporaryDirectory() as folder:
        torch.save((plain, index, starts, patience), path := Path(folder, "exchange.pt"))
        root = Path(__file__).parents[2]
        code = (
            f"import sys; sys.path += {[str(root / 'scripts'), str(root / 'src')]!r}\n"
            "from bench.torch_peers import serve; serve()"
        )
        subprocess.run([python, "-c", code, path], check=True)
        return torch.load(path)


@torch.no_grad()
def serve():
    from bench.posteriors import timed

    plain, *rest = torch.load(sys.argv[1], weights_only=False)
    torch.save(timed(deepinv_ula(plain), *rest), sys.argv[1])
