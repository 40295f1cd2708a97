"""What to tell the user about results that cannot be trusted: what fell short, and what to do."""

import math

from latentinv.diagnostics.accuracy import FINDINGS, Failure
from latentinv.inference.fit.p_values import FitTests
from latentinv.inference.results import Results

MORE_DRAWS = (
    "Where the Monte Carlo error fell short, the chains ran out of draws before it was within "
    "sampler.tolerance. Raise sampler.max_draws: four times as many draws halve the error. If it "
    "does not fall, the chains sit in different modes, and only more measurements can decide "
    "between those."
)
FROZEN = (
    "A chain that is frozen or too narrow has not explored the posterior. Raise sampler.max_draws, "
    "leave sampler.step_size to be tuned, and check that the noise level is not understated."
)
MISFIT = (
    "A misfit is unlike what this prior, operator and noise produce, so its error "
    "bars mean nothing. Check the measurements' unit, the operator and its scale (such "
    "as a kernel's sum), the noise level and the training images. One good measurement "
    "in a hundred is marked by chance."
)
REMEDIES = {
    "fit to the value range": "The fit to the value range (expectation propagation) did not "
    "settle. Use prior.covariance=global, which needs none.",
    "iterative algebra": "The iterative algebra missed its tolerance. Use algebra=factored if the "
    "memory allows.",
    "the Gaussian stand-in does not hold": "Where the Gaussian stand-in for the likelihood does "
    "not hold, do not use the error bars. With a prior for one size and up to 8,192 values, "
    "algebra=dense needs no stand-in.",
    "a mode was left out": "Where a mode was left out, another image explains the measurement too, "
    "so do not use the error bars. Measure in a way that tells the two apart.",
}
"""For each of `Verdict.faults`."""


def misfit_note(fit: FitTests, index: int) -> str:
    findings = fit.findings(index)
    reasons = f": {', and '.join(findings)}" if findings else ""
    return f"MISFIT (p = {float(fit.p_value[index]):.1g}{reasons})"


def shortfalls(results: Results) -> list[dict[str, str]]:
    """For each observation, every reason why it has not converged, with its remedy."""
    faults, found = results.verdict.faults(), []
    for index, failure in enumerate(map(Failure, results.verdict.failure.tolist())):
        remedy = FROZEN if failure == Failure.NARROW_CHAIN else MORE_DRAWS
        own = {_chains_note(results, index, failure): remedy} if failure else {}
        found.append(own | {name: REMEDIES[name] for name, bad in faults.items() if bad[index]})
    return found


def _chains_note(results: Results, index: int, failure: Failure) -> str:
    chains, error = results.chains, float(results.verdict.mc_error[index])
    # Before version 0.5, R-hat gave the verdict and no error was measured.
    if math.isnan(error):
        return f"R-hat {float(chains.rhat[index]):.3f}, ESS {float(chains.ess[index]):.0f}"
    finding = f", but {FINDINGS[failure]}" if failure in FINDINGS else ""
    return f"Monte Carlo error {error:.2g} std after {int(chains.made[index]):,} draws{finding}"
