"""Our sampler against the field, on the same posteriors."""

import statistics
import sys
import time
from functools import partial

import torch
from bench.field import PEERS, TOGETHER, WIDE_PEERS, Field, Result
from bench.posteriors import CPU, TOLERANCE, Plain, Reference, dense_group, long_run
from problems import header, row, suite

import latentinv as li
from latentinv.arrays.tensors import stream
from latentinv.inference.fixed_size.matrix_free.algebra import MatrixFreeGroup
from latentinv.inference.fixed_size.model import Model
from latentinv.problem.problem import Problem

SCORED = 4
BLOCK = 16
# A peer was asked for 400 effective draws. With fewer than this it is stuck, and shown apart.
STUCK = 100


def _ours(target, sampler, references, size):
    """In blocks of `size`, as an inversion runs. All share the time, and the first are scored."""
    start, blocks = time.perf_counter(), torch.arange(target.observations).split(size)
    draws = [sampler.run(target.subset(index), stream(0, int(index[0]))) for index in blocks]
    seconds = (time.perf_counter() - start) / target.observations
    z, fine = torch.cat([own.z for own in draws]), torch.cat([own.converged for own in draws])
    sizes = [reference.effective_size(own) for reference, own in zip(references, z, strict=False)]
    return Result(sizes, [seconds] * len(fine), fine.tolist())


def _references(path, target, count, chains, draws):
    if not path.exists():
        z = long_run(target.subset(torch.arange(count)), chains, draws)
        torch.save([vars(Reference.of(own)) for own in z], path)
    return [Reference(**own) for own in torch.load(path)]


def _digits(name, prior, problem, x, field, work):
    y, sampler = li.simulate(x, *problem), li.samplers.Langevin(tolerance=TOLERANCE)
    group = dense_group(prior, y, problem)
    target = group.target(group.data)
    references = _references(work / f"{name}.pt", target, SCORED, chains=128, draws=192)
    ours = {"one": _ours(target.subset(torch.arange(SCORED)), sampler, references, 1)}
    peers = field.contest(Plain.of(y, *problem, prior), references)
    ours["many"] = _ours(target, sampler, references, BLOCK)
    return ours, peers, references


def _head(prior, x, work):
    """Slices are inverted one at a time, so their number does not change the rate."""
    problem = li.operators.Tomography(prior.shape, 8), li.GaussianNoise(63.75)
    y = li.simulate(x[:1], *problem)
    sampler = li.samplers.Langevin(chains=16, max_draws=256, tolerance=TOLERANCE)
    group = MatrixFreeGroup(Model(prior, CPU), Problem(y, *problem), factored=True, seed=0)
    target = group.target(group.data)
    references = _references(work / "head.pt", target, 1, chains=32, draws=400)
    ours = _ours(target, sampler, references, 1)
    peers = Field(WIDE_PEERS, patience=40).contest(Plain.of(y, *problem, prior), references)
    return {"one": ours, "many": ours}, peers, references


def _best(peers, many):
    """Among those that ran on every scored observation."""
    count = max(len(found.sizes) for found in peers.values())
    names = [name for name, found in peers.items() if len(found.sizes) == count]
    return max((name for name in names if many or name != TOGETHER), key=lambda n: peers[n].rate)


def _figure(value):
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def measure(inputs):
    """Print the tables, and return the ratios for the table of targets."""
    peers = {name: peer for name, peer in PEERS.items() if name.startswith(inputs.args.peers)}
    field, contests = Field(peers, patience=6, deepinv=inputs.deepinv), {}
    digits = inputs.digits[: inputs.args.count]
    for kind, prior in (
        ("default prior", inputs.prior.with_covariance("global")),
        ("plain", inputs.own),
    ):
        for name, problem in suite(prior.shape).items():
            label = f"{name}, {kind}"
            contests[label] = partial(_digits, label, prior, problem, digits, field)
    if inputs.head:
        contests["head CT"] = partial(_head, inputs.head.with_covariance("global"), inputs.slices)
    # An interrupted run goes on with the next posterior.
    unfinished, found = inputs.work / "unfinished.pt", {}
    if unfinished.exists():
        found, field.losses = torch.load(unfinished, weights_only=False)
    for label in [label for label in contests if label not in found]:
        found[label] = contests[label](inputs.work)
        torch.save((found, field.losses), unfinished)
        rates = {key: round(own.rate) for part in found[label][:2] for key, own in part.items()}
        print(label, rates, file=sys.stderr)
    targets = _report(found, peers, len(digits))
    unfinished.unlink()
    return targets


def _report(found, names, count):
    ratios, stuck = {"one": [], "many": []}, []
    print("\n### Effective samples a second\n")
    ours_alone, ours_together = "latentinv, alone", f"In a batch of {count}"
    header("Posterior", "Best peer", "Its rate", ours_alone, "Ratio", ours_together, "Ratio")
    for label, (ours, peers, _) in found.items():
        best = _best(peers, many=True)
        own = {key: ours[key].rate / peers[_best(peers, key == "many")].rate for key in ratios}
        cells = [_figure(value) for key in own for value in (ours[key].rate, own[key])]
        cells = [best, _figure(peers[best].rate), *cells]
        if statistics.geometric_mean(peers[best].sizes) < STUCK or not any(peers[best].converged):
            stuck.append((f"{label} (the peers are stuck)", *cells))
            continue
        row(label, *cells)
        for key, ratio in own.items():
            ratios[key].append(ratio)
    for cells in stuck:
        row(*cells)
    print("\n### Every peer's rate, with the number of observations that it ran\n")
    header("Posterior", *names, "The reference's effective size")
    for label, (_, peers, references) in found.items():
        rates = {name: f"{_figure(own.rate)} ({len(own.sizes)})" for name, own in peers.items()}
        least = min(float(1 / own.errors.max()) for own in references)
        row(label, *(rates.get(name, "") for name in names), _figure(least))

    def summary(key):
        return f"{statistics.geometric_mean(ratios[key]):.1f}x, at least {min(ratios[key]):.1f}x"

    return [
        ("Effective samples, in a batch", "The best peer", "12x, at least 5x", summary("many")),
        ("Effective samples, alone", "The best peer", "4x, at least 1.5x", summary("one")),
    ]
