"""Checking a config against the schema, and naming its first mistake in one line."""

import re
from typing import Any

from pydantic import ValidationError

from latentinv.app.baseline_settings import names_examples
from latentinv.app.instruments.ct_settings import takes_noise_from_frames, with_flat_frames
from latentinv.app.schema import (
    AnyChoice,
    AnyModel,
    Camera,
    Choice,
    Config,
    Leaves,
    Measured,
    Section,
    Simulated,
)
from latentinv.errors import InputError
from latentinv.results.nested import flattened

OBJECTIVES = re.compile(
    r"(held_out\.)?(psnr(_map|_median)?|ssim|coverage|interval_score|gross_misses)"
    r"|mcc|mc_error|tau|rhat_max|ess_min|acceptance|p_value_min|log_evidence(_error)?|sbc\.p_value"
    r"|prior\.(validation_elbo|validation_psnr|active_units)|timings\.\w+|noise\.std"
    r"|(source_localisation|ill_posedness|stability|latent_dimension|samplers|htc2022)\.[\w.]+"
    r"|baselines\.[\w-]+\.(psnr(_median)?|ssim|coverage|interval_score|gross_misses|seconds|mcc)"
)


def _checked(kind: type[Section], values: Any, *place: str) -> Any:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        # A misspelt key also leaves the right one missing, and the misspelling is the news.
        problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        names = [str(name) for name in problem["loc"] if str(name).isidentifier()]
        depth = 3 + ("external" in names) if names[:1] == ["baseline"] else 2
        key = ".".join([*place, *names[: 1 if place else depth]])
        if problem["type"] == "extra_forbidden":
            raise InputError(f"{key} is not a setting") from None
        if problem["type"] == "missing":
            raise InputError(f"{key} is missing") from None
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it must")
        raise InputError(f"{key} cannot be {problem['input']!r}: {reason}") from None


def checked_choice(section: dict[str, Any], name: str, default: type[Choice] = AnyChoice) -> Any:
    return _checked(Choice.known.get(str(section.get("_target_")), default), section, name)


def _require_level(noise: dict[str, Any]) -> None:
    """Measured data have no default noise level. The configs leave it null for them."""
    built_in = str(noise.get("_target_")) in Choice.known
    for key in "std", "peak", "background":
        if built_in and noise.get(key, 0) is None and not noise.get("path"):
            other = " or noise.path" if "path" in noise else ""
            other = ", or noise.std=auto to estimate it" if "simulated_std" in noise else other
            raise InputError(f"the noise level must be stated: give noise.{key}{other}")


def validate(values: dict[str, Any]) -> Config:
    """Check a resolved config, and name the first mistake in one line."""
    sections = {}
    unused = values.get("checkpoint") and "path" in (values.get("observations") or ())
    for key, value in flattened(values).items():
        if value == "???" and not (unused and key.startswith("dataset.")):
            raise InputError(f"{key} must be given")
    if isinstance(section := values.get("observations"), dict):
        kind = Measured if "path" in section else Simulated
        sections["observations"] = _checked(kind, section, "observations")
        if kind is Measured:
            found = with_flat_frames(sections["observations"], values.get("operator"))
            sections["observations"] = found
            if takes_noise_from_frames(found, values.get("noise")):
                sections["noise"] = AnyChoice(_target_="")
        if kind is Measured and values.get("checkpoint"):
            sections["dataset"] = AnyChoice(_target_="")
            if names_examples(values):
                sections["named_dataset"] = checked_choice(values["dataset"], "dataset")
    for name in "study", "dataset", "model", "operator", "simulation", "noise", "sampler":
        if name not in sections and isinstance(section := values.get(name), dict):
            if name == "noise":
                _require_level(section)
            sections[name] = checked_choice(
                section, name, AnyModel if name == "model" else AnyChoice
            )
    config = _checked(Config, values | sections)
    special = config.study.target in Choice.known and "inversion" not in config.study.target
    if special and (config.simulation or "auto" in values["noise"].values()):
        raise InputError("an experiment takes neither simulation nor noise.std=auto")
    if special and config.baseline.external:
        raise InputError("this experiment takes no baseline.external")
    if config.simulation and isinstance(config.observations, Measured):
        raise InputError("simulation is for observations=simulated; a file is measured already")
    own_images = isinstance(config.dataset, Leaves) and config.dataset.test_path
    if own_images and isinstance(config.observations, Measured):
        raise InputError(
            "dataset.test_path is for observations=simulated; use observations.truth_path"
        )
    parts = [own for own in config.operator.arguments.values() if isinstance(own, dict)]
    coiled = any(own.get("coils") and own.get("_target_") in Choice.known for own in parts)
    if coiled and isinstance(config.observations, Measured):
        raise InputError("measured k-space with coils needs operator=mri on its own")
    wanted = config.observations
    dark = wanted.dark if isinstance(wanted, Measured) and wanted.flat is None else None
    if dark is not None and not (isinstance(config.noise, Camera) and isinstance(dark, str)):
        raise InputError(
            "observations.dark is for raw CT scans, or names the frames of noise=camera; give a "
            "camera's level as noise.offset"
        )
    if config.observations.shard >= config.observations.shards:
        raise InputError(
            f"observations.shard must be below {config.observations.shards}, the shards"
        )
    known = config.study.target in Choice.known
    if known and config.objective and not OBJECTIVES.fullmatch(config.objective):
        raise InputError(
            f"objective cannot be {config.objective!r}: it is no number of metrics.json"
        )
    return config
