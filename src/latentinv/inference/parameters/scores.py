"""The gradient and the curvature of the log evidence under a `GaussianPrior`, by products alone.

With whitened noise and the image x = m + R u, where R R' is the covariance and u is standard
normal, the data less their mean are r = B u + noise, with B = A R. So r ~ N(0, S), S = I + B B'.
For any parameter, with α = S⁻¹ r,

    ∂ log p(r) = α' ∂A m + α' ∂B B' α - tr(S⁻¹ ∂B B').

The trace is the expectation of the term before it, so a few simulated measurements give it, and no
determinant is needed. The Fisher information is the expectation of (∂S α)' S⁻¹ (∂S α) / 2, plus
(∂A m)' S⁻¹ (∂A m). The simulations keep their random numbers, so both are smooth in the parameters.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from latentinv.arrays.tensors import normal, stream
from latentinv.inference.parameters.gaussian_prior import GAIN_SPREAD, GaussianPrior
from latentinv.linalg.krylov import conjugate_gradients
from latentinv.noise import Noise
from latentinv.operators import ForwardMap
from latentinv.operators.jacobian import derivative
from latentinv.problem.problem import MOST_LINEARISATION_ERROR, Problem
from latentinv.problem.whitening import WeightedOperator

# The width of the central differences, in prior standard deviations of the parameter.
DIFFERENCE = 0.01
# Simulated measurements have about so many pixels in all. Their error then adds little to that of
# the Gaussian itself, which grows with the size.
SIMULATED_PIXELS, MOST_SIMULATIONS = 2**14, 8
# So many random vectors give the preconditioner's diagonal to within a quarter.
DIAGONAL_PROBES = 32
# Solves end when their squared error is this share of the solution's square. The gradient is a
# small difference of large terms, and needs the finer one.
FINE, ROUGH, MOST_STEPS = 1e-4, 1e-2, 150
# Fisher scoring may take over once the logarithm of each image's gain is this close.
GAIN_TOLERANCE, MOST_SETTLING_STEPS = 0.5, 10
# Gains and tilts are fitted within this many of their standard errors.
FITTED = 2.0
# They follow a parameter if they can mimic this share of its effect, as they do a blur's. A smaller
# share may be the simulation's noise.
COUPLED = 0.3
CPU = torch.device("cpu")


class Score(NamedTuple):
    """Each observation's `gradient` (observation, parameter) and Fisher `information`
    (observation, parameter, parameter), for parameters in prior standard deviations.

    Each image's gain and tilt are eliminated from both, as in a profile likelihood.
    """

    gradient: Tensor
    information: Tensor


class _System:
    """B and its solves, with a `root` (observation, 1, pixel) of each image's own variances.

    Vectors are (observation, vector, pixel) and (observation, vector, row).
    """

    def __init__(
        self, operator: WeightedOperator, gaussian: GaussianPrior, root: Tensor, diagonal: Tensor
    ) -> None:
        self.operator, self.gaussian, self.root = operator, gaussian, root
        self._diagonal = 1 + root.square() * diagonal

    def images(self, u: Tensor) -> Tensor:
        return self.gaussian.synthesise((self.root * u).flatten(0, 1)).view_as(u)

    def measured(self, x: Tensor, operator: WeightedOperator | None = None) -> Tensor:
        return (operator or self.operator).white_forward(x.flatten(0, 1)).unflatten(0, x.shape[:2])

    def forward(self, u: Tensor) -> Tensor:
        return self.measured(self.images(u))

    def adjoint(self, r: Tensor, operator: WeightedOperator | None = None) -> Tensor:
        x = (operator or self.operator).white_adjoint(r.flatten(0, 1))
        return self.root * self.gaussian.analyse(x).unflatten(0, r.shape[:2])

    def solve(self, r: Tensor, tolerance: float, start: Tensor | None) -> tuple[Tensor, Tensor]:
        """The posterior mean u = B' α, and α = r - B u."""
        right = self.adjoint(r)
        diagonal = self._diagonal.expand_as(right).flatten(0, 1)

        def times(u: Tensor) -> Tensor:
            return u + self.adjoint(self.forward(u.view_as(right))).view_as(u)

        def stop(u: Tensor, residual: Tensor, _: Tensor) -> Tensor:
            return (residual.square() / diagonal).sum(1) <= tolerance * u.square().sum(1)

        begin = None if start is None else start.flatten(0, 1)
        given = MOST_STEPS, begin, lambda residual: residual / diagonal, stop
        u = conjugate_gradients(times, right.flatten(0, 1), *given).x.view_as(right)
        return u, r - self.forward(u)


class Evidence:
    """That of the observations `y` (observation, *output_shape), which are alike.

    `index` (1,) picks their map from an operator. Unless the problem is linear and Gaussian there
    is one observation, and it is linearised around the latest estimate of its image.
    """

    def __init__(
        self, y: Tensor, index: Tensor, noise: Noise, gaussian: GaussianPrior, seed: int
    ) -> None:
        self.y, self.index, self.noise, self.gaussian = y, index, noise, gaussian
        mean, generator = gaussian.mean, stream(seed, "evidence")
        count = min(math.ceil(SIMULATED_PIXELS / (len(y) * len(mean))), MOST_SIMULATIONS)
        # Signs have the variance of normal numbers, and their squares do not scatter.
        self._latents = normal(mean, generator, len(y), count, len(mean)).sign()
        self._errors = normal(mean, generator, len(y), count, y[0].numel()).sign()
        self._weights = mean.new_zeros(len(y), len(gaussian.features))
        self._centre = self._clipped(mean)
        self._starts: dict[str, Tensor] = {}
        self._linearised, self._settled = True, False
        # At first the operator is wrong, and a free gain would absorb the misfit that shows it.
        self._most_gain = 0.0

    def _settle(self, operator: ForwardMap) -> None:
        """Find each image's gain roughly, by MacKay's fixed-point rule, and where to linearise."""
        for _ in range(MOST_SETTLING_STEPS):
            problem = Problem(self.y, operator.of(self.index), self.noise)
            system, data = self._system(self._linear(problem))
            u, _ = self._solved("data", system, data, ROUGH)
            self._relinearise(problem, system, u)
            power = u.square().sum(2) + 1
            change = (power[:, 0] / power[:, 1:].mean(1)).log().clamp(-3, 3)
            change = change.minimum(self._most_gain - GAIN_SPREAD * self._weights[:, 0])
            self._weights[:, 0] += change / GAIN_SPREAD
            if self._linearised and change.abs().max() < GAIN_TOLERANCE:
                break
        self._settled, self._most_gain = True, math.inf

    def score(self, operator: ForwardMap, neighbours: Sequence[ForwardMap]) -> Score:
        """The score at `operator`. `neighbours` are a pair around it for each parameter."""
        if not self._settled:
            self._settle(operator)
        problem, gaussian = Problem(self.y, operator.of(self.index), self.noise), self.gaussian
        linear = self._linear(problem)
        system, data = self._system(linear)
        u, alpha = self._solved("data", system, data, FINE)
        x = system.images(u)
        # Each parameter's term α' ∂B u for all the vectors, and ∂S α for the first simulation.
        terms = [(feature * u.square()).sum(2) / 2 for feature in gaussian.features]
        changes = [system.forward(own * u[:, 1:2]) / math.sqrt(2) for own in gaussian.features]
        for pair in zip(neighbours[::2], neighbours[1::2], strict=True):
            (below, low), (above, high) = (
                self._neighbour(problem, linear, own.of(self.index)) for own in pair
            )
            of_mean, first = (low - high)[:, None] / DIFFERENCE, alpha[:, 1:2]
            moved = (system.measured(x, above) - system.measured(x, below)) / DIFFERENCE
            back = (system.adjoint(first, above) - system.adjoint(first, below)) / DIFFERENCE
            changes.append((moved[:, 1:2] + system.forward(back)) / math.sqrt(2) + of_mean)
            moved[:, :1] += of_mean
            terms.append((alpha.double() * moved).sum(2))
        each = torch.stack([own.double() for own in terms], 2)
        # w' S⁻¹ w is the sum of the two squares that the solve minimises.
        parts = torch.cat(self._solved("changes", system, torch.cat(changes, 1), ROUGH), 2).double()
        self._relinearise(problem, system, u)
        return self._profiled(each[:, 0] - each[:, 1:].mean(1), parts @ parts.mT)

    @property
    def fitted(self) -> bool:
        """Whether the gains, the tilts and the linearisation suited the last score's images."""
        return self._linearised and self._distance <= FITTED

    def move(self, step: Tensor, refit: bool) -> None:
        """Let the gains and tilts follow a `step` (parameter,) from where the last score was.

        With `refit`, they also make up for what they lacked there.
        """
        change = refit * self._own_step - self._coupling @ step
        # The variances are exponential in these, and the quadratic model holds for a factor of e.
        largest = (change.to(self._weights) @ self.gaussian.features).abs().mean(1, keepdim=True)
        self._weights += (change / largest.clamp_min(1)).to(self._weights)
        self._settled = not (refit and largest.max() > 1)

    def _profiled(self, gradient: Tensor, information: Tensor) -> Score:
        """Eliminate the gain and the tilt, which come first and have a standard normal prior."""
        own = self._weights.shape[1]
        inner, cross = information[:, :own, :own] + torch.eye(own), information[:, :own, own:]
        pull = gradient[:, :own] - self._weights
        self._own_step = torch.linalg.solve(inner, pull[..., None])[..., 0]
        coupling = torch.linalg.solve(inner, cross)
        explained = cross.mT @ coupling
        shares = (explained / information[:, own:, own:]).diagonal(dim1=1, dim2=2)
        self._coupling = coupling * (shares > COUPLED)[:, None]
        self._distance = float((pull * self._own_step).sum(1).mean().sqrt())
        return Score(
            gradient[:, own:] - (self._own_step[:, None] @ cross)[:, 0],
            information[:, own:, own:] - explained,
        )

    def _linear(self, problem: Problem) -> Problem:
        return problem if problem.linear_gaussian else problem.linearised(self._centre)

    def _whitened(self, linear: Problem) -> tuple[WeightedOperator, Tensor]:
        """The operator A, and the data r (observation, row)."""
        mean = self.gaussian.mean
        operator = WeightedOperator(*linear.linear_parts, self.gaussian.prior.units, CPU)
        return operator, (operator.white_data(linear.y) - operator.white_forward(mean[None])).to(
            mean
        )

    def _neighbour(
        self, problem: Problem, linear: Problem, operator: ForwardMap
    ) -> tuple[WeightedOperator, Tensor]:
        """The same under another `operator`, with the noise's stand-in left as it is."""
        if problem.linear_gaussian:
            return self._whitened(replace(linear, operator=operator))
        x, slope = self._centre[None], derivative(operator, self._centre)
        offset = (operator(x) - slope(x)) - (problem.operator(x) - linear.operator(x))
        return self._whitened(Problem(linear.y - offset, slope, linear.noise))

    def _system(self, linear: Problem) -> tuple[_System, Tensor]:
        """The system, and each observation's data with its simulated measurements after them."""
        gaussian, (operator, data) = self.gaussian, self._whitened(linear)
        # The diagonal of A'A in the basis preconditions the solves, as in T. Chan's circulant.
        generator, diagonal = stream(0, "diagonal"), torch.zeros_like(gaussian.mean)
        for _ in range(DIAGONAL_PROBES // 8):
            probes = operator.white_adjoint(normal(data, generator, 8, operator.rows))
            diagonal += gaussian.analyse(probes).square().sum(0) / DIAGONAL_PROBES
        root = ((gaussian.log_power + self._weights @ gaussian.features) / 2).exp()
        system = _System(operator, gaussian, root[:, None], diagonal)
        simulated = system.forward(self._latents) + self._errors * operator.seen
        return system, torch.cat([data[:, None], simulated], 1)

    def _solved(
        self, name: str, system: _System, r: Tensor, tolerance: float
    ) -> tuple[Tensor, Tensor]:
        """`system.solve`, from the coefficients that the last solve of this `name` found."""
        start = self._starts[name] / system.root if name in self._starts else None
        u, alpha = system.solve(r, tolerance, start)
        self._starts[name] = u * system.root
        return u, alpha

    def _relinearise(self, problem: Problem, system: _System, u: Tensor) -> None:
        if not problem.linear_gaussian:
            image = self._clipped(self.gaussian.mean + system.images(u[:, :1])[0, 0])
            error = problem.linearisation_error(self._centre, image[None])
            self._centre, self._linearised = image, error <= MOST_LINEARISATION_ERROR

    def _clipped(self, x: Tensor) -> Tensor:
        prior = self.gaussian.prior
        return prior.clip(prior.units(x)).view(prior.shape).float()
