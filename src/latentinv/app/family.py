"""Which family of prior a job has, and the settings that only one of the two can serve.

Like the schema, this module imports torch only once it has to read a file.
"""

from pathlib import Path
from typing import Any

from latentinv.app.schema import Choice, Config, Denoising, Leaves
from latentinv.errors import InputError

LANGEVIN = "latentinv.samplers.Langevin"
INVERSION = "latentinv.app.studies.inversion.run"
# The denoising prior's dynamics have no use for other values.
SAMPLER_DEFAULTS = {"chains": 4, "step_size": None, "anneal": True, "cooling": 8}
FIXED_SIZE_OBJECTIVES = (
    *("log_evidence", "log_evidence_error", "acceptance"),
    *("prior.validation_elbo", "prior.active_units"),
)


def stored_checkpoint(path: str) -> dict[str, Any]:
    """A checkpoint's plain values. Its tensors are not read."""
    from latentinv.priors.checkpoint import read_checkpoint

    return read_checkpoint(Path(path).expanduser(), lazily=True)


def is_denoising(config: Config) -> bool:
    """Whether the job's prior is the denoising VAE. A checkpoint overrides `model`."""
    if config.checkpoint:
        return "denoiser" in stored_checkpoint(config.checkpoint)
    return isinstance(config.model, Denoising)


def fixed_size_setting(config: Config) -> str | None:
    """The first of the job's settings that the denoising prior cannot serve."""
    sampler, study = config.sampler, config.study.target
    needs = {
        f"experiment={study.removesuffix('.run').rpartition('.')[2]}": study != INVERSION
        and study in Choice.known,
        "prior=manifold": config.prior.covariance is None,
        "prior.covariance=global": config.prior.covariance == "global",
        f"the sampler {sampler.target.rpartition('.')[2]}": sampler.target != LANGEVIN,
        f"algebra={config.algebra}": config.algebra in ("dense", "factored"),
        "the baseline autoencoder": "autoencoder" in config.baselines,
        f"objective={config.objective}": config.objective in FIXED_SIZE_OBJECTIVES,
    }
    for key, default in SAMPLER_DEFAULTS.items():
        value = sampler.arguments.get(key, default)
        needs[f"sampler.{key}={str(value).lower()}"] = value != default
    return next((setting for setting, needed in needs.items() if needed), None)


def check_family(config: Config, denoising: bool) -> None:
    """Refuse the settings that the job's prior would ignore, or could not serve once trained."""
    if denoising and (setting := fixed_size_setting(config)):
        raise InputError(
            f"{setting} needs a VAE for one image size, such as model=conv trains, and this job's "
            "prior is the denoising VAE"
        )
    if not denoising and config.volumes:
        raise InputError("volumes need model=denoising, and this job's prior is for one image size")
    if not denoising and isinstance(config.dataset, Leaves) and not config.checkpoint:
        raise InputError("dataset=leaves trains only model=denoising, which model=auto picks")
