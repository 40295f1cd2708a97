"""The peers with their settings, and a contest between them on one set of posteriors.

A peer is a function of a `Plain` that compiles what it needs. It returns `run(index, starts)`,
which warms up and then yields rounds of draws (observation, chain, draw, latent) for ever.
"""

import statistics
import sys
import time
from collections import Counter
from dataclasses import dataclass
from functools import partial

from bench import jax_peers, torch_peers
from bench.posteriors import timed

SERIES = "NUTS, series, diagonal"
TOGETHER = "ChEES, 4 observations at once"
ULA = "deepinv ULA"
PEERS = {
    "ChEES, short warm-up": partial(jax_peers.chees, chains=32, warm_up=60),
    "ChEES, long warm-up": partial(jax_peers.chees, chains=16, warm_up=200),
    TOGETHER: partial(jax_peers.chees, chains=32, warm_up=60, together=4),
    SERIES: partial(jax_peers.nuts, diagonal=True, chains=4, alone=True, warm_up=100),
    "NUTS, series, dense": partial(
        jax_peers.nuts, diagonal=False, chains=4, alone=True, warm_up=200
    ),
    "NUTS, vectorised, diagonal": partial(
        jax_peers.nuts, diagonal=True, chains=8, alone=False, warm_up=100, depth=7
    ),
    "NUTS, vectorised, dense": partial(
        jax_peers.nuts, diagonal=False, chains=8, alone=False, warm_up=200, depth=6
    ),
    "Pyro NUTS": torch_peers.pyro_nuts,
    ULA: None,
}
WIDE_PEERS = {
    "ChEES, short warm-up": partial(jax_peers.chees, chains=8, warm_up=60, depth=7, draws=8),
    SERIES: partial(jax_peers.nuts, diagonal=True, chains=4, alone=True, warm_up=50, depth=6),
}
# A peer that falls this far behind an earlier one is spared the remaining observations, and one
# that ends far further behind twice in a row is spared the remaining problems.
BEHIND = 2
OUT = 8


@dataclass
class Result:
    """Each scored observation's effective sample size, seconds and verdict."""

    sizes: list
    seconds: list
    converged: list

    @property
    def rate(self):
        return statistics.geometric_mean(self.sizes) / statistics.mean(self.seconds)


class Field:
    def __init__(self, peers, patience, deepinv=None):
        self.peers = {name: peer for name, peer in peers.items() if name != ULA or deepinv}
        self.patience, self.deepinv, self.losses = patience, deepinv, Counter()

    def contest(self, plain, references):
        """The `Result` of each peer that is still in the field."""
        plain.starts(1, steps=1)
        began = time.perf_counter()
        starts = plain.starts(len(references))
        optimising = (time.perf_counter() - began) / len(references)
        runs, results = {}, {}

        def attempt(name, index):
            arguments = index, starts[index], self.patience
            if name == ULA:
                z, seconds, fine = torch_peers.elsewhere(self.deepinv, plain, *arguments)
            else:
                runs[name] = runs.get(name) or self.peers[name](plain)
                z, seconds, fine = timed(runs[name], *arguments)
            found = results.setdefault(name, Result([], [], []))
            for number, own in zip(index, z, strict=True):
                found.sizes.append(max(references[number].effective_size(own), 1e-3))
                found.seconds.append(optimising + seconds / len(index))
                found.converged.append(fine)
            print(f"  {name}: {found.sizes[-1]:.0f} in {seconds:.1f} s", file=sys.stderr)

        best = 0.0
        for name in self.peers:
            if self.losses[name] == 2:
                continue
            size = 4 if name == TOGETHER else 1
            for number in range(0, len(references), size):
                attempt(name, list(range(number, number + size)))
                if results[name].rate * BEHIND < best:
                    break
            else:
                best = best if name == TOGETHER else max(best, results[name].rate)
            self.losses[name] = self.losses[name] + 1 if results[name].rate * OUT < best else 0
        return results
