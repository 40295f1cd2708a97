"""The content of `metrics.json`."""

from typing import Any

from latentinv.inference.posterior import Posterior
from latentinv.inference.scoring import Score
from latentinv.priors.denoising.prior import DenoisingPrior
from latentinv.priors.trained import TrainedPrior

EVIDENCE = ("log_evidence", "log_evidence_error")
NO_DENSITY = {
    "metrics": [*EVIDENCE, "acceptance"],
    "reason": "There is no evidence and no acceptance rate, because the denoising prior gives "
    "the gradient of its log density but not the density itself.",
}


def prior_metrics(prior: TrainedPrior | DenoisingPrior) -> dict[str, Any]:
    names = ("hash", "validation_elbo", "active_units", "validation_psnr")
    found = {name: prior.report[name] for name in names if name in prior.report}
    if isinstance(prior, DenoisingPrior):
        return {"prior": found | {"family": "denoising", "weights": prior.digest}}
    found |= {"family": "fixed_size", "latent_dim": prior.latent_dim}
    return {"prior": found | {"weights": prior.digest}}


def inversion_metrics(posterior: Posterior, score: Score | None) -> dict[str, Any]:
    """Figures for the whole run and, under `observations`, a list for each per-image figure."""
    names = ("converged", "mc_error", "rhat", "ess", "made", "misfit", "p_value")
    each = {name: getattr(posterior, name) for name in names}
    rhat, ess, own = posterior.rhat, posterior.ess, dict[str, Any]()
    if (tau := posterior.results.tau) is not None:
        each["tau"], own = tau, {"tau": float(tau.median()), "absent": NO_DENSITY}
        # An observation that needed no sampling has no chains to judge.
        if (sampled := posterior.made > 0).any():
            rhat, ess = rhat[sampled], ess[sampled]
    else:
        each |= {name: getattr(posterior, name) for name in EVIDENCE}
        own["acceptance"] = float(posterior.acceptance.mean())
        own["log_evidence"] = float(posterior.log_evidence.mean())
        own["log_evidence_error"] = float(posterior.log_evidence_error.norm() / len(posterior))
    each |= {"shape": posterior.shapes} if posterior.unpadded else {}
    each |= score.each if score else {}
    return (score.overall if score else {}) | {
        "converged": bool(posterior.converged.all()),
        "unconverged": (~posterior.converged).nonzero()[:, 0].tolist(),
        "misfitting": posterior.misfit.nonzero()[:, 0].tolist(),
        "adjusted": posterior.adjusted,
        "warnings": posterior.warnings(),
        "mc_error": float(posterior.mc_error.max()),
        "rhat_max": float(rhat.max()),
        "ess_min": float(ess.min()),
        "p_value_min": float(posterior.p_value.min()),
        **own,
        "plan": posterior.plan and vars(posterior.plan),
        "timings": posterior.seconds | {"inference": sum(posterior.seconds.values())},
        "observations": ({"name": list(posterior.names)} if posterior.names else {})
        | {name: values.tolist() for name, values in each.items()},
    }
