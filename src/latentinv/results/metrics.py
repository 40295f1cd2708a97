"""The content of `metrics.json`."""

from typing import Any

from latentinv.inference.posterior import Posterior
from latentinv.inference.scoring import Score
from latentinv.priors.trained import TrainedPrior


def prior_metrics(prior: TrainedPrior) -> dict[str, Any]:
    kept = {name: prior.report[name] for name in ("hash", "validation_elbo", "active_units")}
    return {"prior": kept | {"latent_dim": prior.latent_dim, "weights": prior.digest}}


def inversion_metrics(posterior: Posterior, score: Score | None) -> dict[str, Any]:
    """Figures for the whole run and, under `observations`, a list for each per-image figure."""
    names = ("converged", "rhat", "ess", "made", "misfit", "p_value")
    each = {
        name: getattr(posterior, name) for name in (*names, "log_evidence", "log_evidence_error")
    }
    each |= score.each if score else {}
    return (score.overall if score else {}) | {
        "converged": bool(posterior.converged.all()),
        "unconverged": (~posterior.converged).nonzero()[:, 0].tolist(),
        "misfitting": posterior.misfit.nonzero()[:, 0].tolist(),
        "adjusted": posterior.adjusted,
        "warnings": posterior.warnings(),
        "rhat_max": float(posterior.rhat.max()),
        "ess_min": float(posterior.ess.min()),
        "acceptance": float(posterior.acceptance.mean()),
        "p_value_min": float(posterior.p_value.min()),
        "log_evidence": float(posterior.log_evidence.mean()),
        "log_evidence_error": float(posterior.log_evidence_error.norm() / len(posterior)),
        "timings": posterior.seconds | {"inference": sum(posterior.seconds.values())},
        "observations": ({"name": list(posterior.names)} if posterior.names else {})
        | {name: values.tolist() for name, values in each.items()},
    }
