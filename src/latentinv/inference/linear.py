"""Inversion with a linear operator and Gaussian noise, where the residual integrates out."""

import math
from typing import Any

import torch
from torch import Tensor

from latentinv.inference.fixed_size.conditional import Conditional
from latentinv.inference.fixed_size.dense.algebra import GlobalPass, local_pass
from latentinv.inference.fixed_size.model import Model
from latentinv.inference.fixed_size.solver import LatentSolver
from latentinv.inference.solver import Parts, block_size, stacked
from latentinv.inference.summary import summarise
from latentinv.problem.matrices import Measurements
from latentinv.samplers import Sampler
from latentinv.samplers.descent import best_mode
from latentinv.system.threads import each

MOST_IN_BLOCK = 16


class LinearSolver(LatentSolver[GlobalPass]):
    def __init__(
        self, model: Model, sampler: Sampler[Any], seed: int, measurements: Measurements
    ) -> None:
        super().__init__(model, sampler, seed)
        pixels = math.prod(model.prior.shape)
        room = 2**24 // pixels**2 if model.local else 2**17 // pixels
        self.size = block_size(room, MOST_IN_BLOCK, model.device)
        self.measurements = measurements

    def prepare(self, group: Tensor) -> GlobalPass:
        return GlobalPass(self.model, self.model.group(self.measurements, group), self.seed)

    def solve(
        self, first: GlobalPass, group: Tensor, rows: Tensor, generator: torch.Generator
    ) -> Parts:
        model = self.model
        target = first.target(first.group.problem.data[rows])
        pilot = draws = self.sample(target, generator)
        with self.timed("evidence"):
            parts = first.evidence(rows, target, pilot, generator)
        with self.timed("fit_check"):
            parts |= first.fit(rows, pilot)
        members = [(first.group, row) for row in rows.tolist()]
        conditionals: list[Conditional]
        if model.local is None:
            conditionals = [model.conditional(*member, None) for member in members]
        else:
            with self.timed("local_residual"):
                localities, conditionals, target = local_pass(model, members, pilot, generator)
            parts |= stacked([vars(locality) for locality in localities])
            draws = self.sample(target, generator, start=pilot.z)
        with self.timed("map"):
            modes = best_mode(target, draws.z, draws.potential)
        with self.timed("summaries"):

            def summary(number: int, own: torch.Generator) -> Parts:
                return summarise(model, conditionals[number], draws.z[number], modes[number], own)

            parts |= stacked(each(summary, range(len(rows)), generator))
        return parts | self.chains(draws, pilot)
