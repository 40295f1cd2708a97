"""Our sampler against the field, on the same posteriors."""

import statistics
import sys
import time
from dataclasses import replace
from functools import partial

import torch
from bench.field import PEERS, SERIES, TOGETHER, WIDE_PEERS, Field, Result
from bench.posteriors import CPU, TOLERANCE, Plain, Reference, dense_group, long_run
from problems import header, row, suite

import latentinv as li
from latentinv.arrays.tensors import stream
from latentinv.inference.fixed_size.matrix_free.algebra import MatrixFreeGroup
from latentinv.inference.fixed_size.model import Model
from latentinv.problem.problem import Problem

SCORED = 4
MANY = 100
BLOCK = 16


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
    y, sampler = li.simulate(x[:MANY], *problem), li.samplers.Langevin(tolerance=TOLERANCE)
    group = dense_group(prior, y, problem)
    target = group.target(group.data)
    references = _references(work / f"{name}.pt", target, SCORED, chains=128, draws=192)
    ours = {"one": _ours(target.subset(torch.arange(SCORED)), sampler, references, 1)}
    peers = field.contest(Plain.of(y, *problem, prior), references)
    ours["many"] = _ours(target, sampler, references, BLOCK)
    if prior.residual is None:
        start = time.perf_counter()
        post = li.invert(y[:8], *problem, prior, sampler)
        seconds = (time.perf_counter() - start) / 8
        sizes = [own.effective_size(z) for own, z in zip(references, post.z, strict=False)]
        ours["call"] = Result(sizes, [seconds] * 8, post.converged.tolist())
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
    field, contests = Field(PEERS, patience=6, deepinv=inputs.deepinv), {}
    for kind, prior in ("ours", inputs.prior.with_covariance("global")), ("own", inputs.own):
        for name, problem in suite(prior.shape).items():
            label = f"{name}, {kind}"
            contests[label] = partial(_digits, label, prior, problem, inputs.digits, field)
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
    targets = _report(found)
    unfinished.unlink()
    return targets


def _report(found):
    ratios = {"one": [], "many": [], "call": []}
    print("\n### Effective samples a second\n")
    header(
        "Posterior", "Best peer", "Its rate", "Ours, 1", "Ratio", "Ours, 100", "Ratio", "Reference"
    )
    for label, (ours, peers, references) in found.items():
        cells, best = [], _best(peers, many=True)
        for key in "one", "many":
            ratios[key].append(ours[key].rate / peers[_best(peers, key == "many")].rate)
            cells += [_figure(ours[key].rate), _figure(ratios[key][-1])]
        if "call" in ours:
            paired = replace(ours["call"], sizes=ours["call"].sizes[: len(peers[SERIES].sizes)])
            ratios["call"].append(paired.rate / peers[SERIES].rate)
        least = min(float(1 / own.errors.max()) for own in references)
        row(label, best, _figure(peers[best].rate), *cells, _figure(least))
    print("\n### Seconds an observation to a converged result\n")
    header("Posterior", "Best peer", "NUTS in series", "Ours, 1", "Ours, 100", "Converged")
    for label, (ours, peers, _) in found.items():
        each = peers[_best(peers, many=False)], peers[SERIES], ours["one"], ours["many"]
        fine = ours["many"].converged
        row(label, *(own.time_to_converge for own in each), f"{sum(fine)}/{len(fine)}")
    print("\n### Every peer, with the observations that it ran\n")
    header("Posterior", *PEERS)
    for label, (_, peers, _) in found.items():
        rates = {name: f"{_figure(own.rate)} ({len(own.sizes)})" for name, own in peers.items()}
        row(label, *(rates.get(name, "") for name in PEERS))

    def summary(key):
        return f"{statistics.geometric_mean(ratios[key]):.1f}x, at least {min(ratios[key]):.1f}x"

    return [
        ("Sampling, 100 observations", "The best peer", "30x, at least 10x", summary("many")),
        ("Sampling, 1 observation", "The best peer", "5x", summary("one")),
        ("A whole `li.invert` call", "NUTS in series", "10x", summary("call")),
    ]
