"""The tables with a row for each run, and for each observation."""

from typing import Any

from latentinv.reporting.dashboard.runs import OURS, PER_IMAGE, Run, metric_of
from latentinv.reporting.dashboard.sheets import Sheet, as_csv

HEADLINE = {
    "psnr": "PSNR",
    "ssim": "SSIM",
    "coverage": "Coverage",
    "interval_score": "Interval score",
    "log_evidence": "Log evidence",
    "mc_error": "MC error",
    "rhat_max": "R-hat",
    "ess_min": "ESS",
    "timings.inference": "Seconds",
}


def differing(runs: list[Run]) -> list[str]:
    """The settings that tell the runs apart.

    Left out are those that only come with a group's choice, and seeds that only follow `seed`.
    """
    keys, configured = [], [run.settings for run in runs if run.settings]
    for key in dict.fromkeys(key for own in configured for key in own):
        having, group = [own for own in configured if key in own], key.rpartition(".")[0]
        if key.endswith(".seed") and all(own[key] == own.get("seed") for own in having):
            continue
        # A choice may be no more than a name for a value, as `prior=manifold` is.
        named = key in ("prior.covariance", "sampler.anneal", f"{group}._target_") and all(
            group in own for own in having
        )
        several = len({repr(own[key]) for own in having}) > 1 and not named
        cases = {(own[group], repr(own.get(key))) for own in configured if own.get(group)}
        chosen = f"{key}._target_" in having[0] and len(having) < len(configured)
        if several or chosen or len(cases) > len({choice for choice, _ in cases}):
            keys.append(key)
    return keys


def metric_names(runs: list[Run]) -> list[str]:
    """All of them, headline ones first."""
    names = {name for run in runs for name in run.metrics}
    return [name for name in HEADLINE if name in names] + sorted(names - set(HEADLINE))


def runs_csv(runs: list[Run]) -> str:
    """Every metric."""
    keys, names = differing(runs), metric_names(runs)
    lines: list[list[Any]] = [["run", "status", "flags", *keys, *names, "note"]]
    for run in runs:
        values = [*map(run.settings.get, keys), *map(run.metrics.get, names)]
        lines.append([run.name, run.status, " ".join(run.flags), *values, run.note])
    return as_csv(lines)


def observations_csv(runs: list[Run]) -> str:
    """A row for each run, method and observation."""
    keys = differing(runs)
    lines: list[list[Any]] = [["run", *keys, "method", "observation", *PER_IMAGE, "flags"]]
    for run in runs:
        settings = list(map(run.settings.get, keys))
        for method in OURS, *run.baselines:
            each = [run.each.get(metric_of(method, name)) for name in PER_IMAGE]
            for index in range(max((len(own) for own in each if own is not None), default=0)):
                values = ["" if own is None else own[index] for own in each]
                flags = " ".join(run.flags_of(index)) if method == OURS else ""
                lines.append([run.name, *settings, method, index, *values, flags])
    return as_csv(lines)


def headline(runs: list[Run]) -> Sheet:
    keys, names = differing(runs), [name for name in metric_names(runs) if name in HEADLINE]
    rows = [["Run", "Status", *keys, *(HEADLINE[name] for name in names)]]
    for run in runs:
        settings = (str(run.settings.get(key, "")) for key in keys)
        numbers = (_number(name, run.metrics.get(name)) for name in names)
        rows.append([run.name, ", ".join(run.flags) or run.status, *settings, *numbers])
    return Sheet(rows, 2 + len(keys))


def _number(name: str, value: float | None) -> str:
    style = {
        "psnr": ".2f",
        "log_evidence": ".1f",
        "ess_min": ".0f",
        "timings.inference": ".1f",
        "interval_score": "#.3g",
    }
    return "" if value is None else format(value, style.get(name, ".3f"))
