"""The opening plan and the closing summary in the terminal."""

import shutil
import textwrap
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from latentinv.reporting.wording import counted
from latentinv.results.nested import flattened

PLAN_WIDTH, PLAN_INDENT = 100, 12
ROWS = {
    "psnr": "PSNR (dB)",
    "ssim": "SSIM",
    "mcc": "Matthews correlation",
    "coverage": "Coverage of 90% intervals",
    "interval_score": "Interval score",
    "gross_misses": "Gross misses",
    "held_out.psnr": "PSNR on held-out examples (dB)",
    "held_out.coverage": "Coverage on held-out examples",
    "noise.std": "Estimated noise level",
    "mc_error": "Largest Monte Carlo error (std)",
    "tau": "Latent noise level (tau)",
    "rhat_max": "Largest R-hat",
    "ess_min": "Smallest effective sample size",
    "log_evidence": "Log evidence an observation",
    "log_evidence_error": "  its Monte Carlo error",
    "p_value_min": "Smallest p-value of the fit",
    "sbc.passed": "Rank test passed",
    "sbc.p_value": "  its p-value",
    "prior.validation_elbo": "Validation ELBO",
    "prior.validation_psnr": "Validation PSNR of the denoiser (dB)",
    "prior.active_units": "Active latent units",
    "prior.latent_dim": "  out of",
    "timings.inference": "Inference (s)",
    "timings.total": "This command (s)",
}
BASELINE_COLUMNS = {
    "psnr": "PSNR (dB)",
    "ssim": "SSIM",
    "mcc": "MCC",
    "coverage": "Coverage",
    "variant": "Variant",
    "parameter": "Parameter",
}
EXPERIMENTS = (
    *("source_localisation", "ill_posedness", "stability"),
    *("latent_dimension", "samplers", "compressed_sensing", "htc2022"),
)


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "NO"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def print_plan(rows: dict[str, str], continued: bool = False) -> None:
    """Each text beside its heading. Paths stay in one piece, so that they can be copied."""
    width = min(shutil.get_terminal_size((PLAN_WIDTH, 1)).columns, PLAN_WIDTH)
    wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
    wrapper.subsequent_indent = " " * PLAN_INDENT
    if not continued:
        print("Plan")
    for heading, text in rows.items():
        wrapper.initial_indent = f"  {heading}".ljust(PLAN_INDENT)
        print(wrapper.fill(text), flush=True)


def _verdict(each: dict[str, list[Any]]) -> str:
    converged, misfits = each["converged"], sum(each.get("misfit", []))
    text = f"{sum(converged)} of {len(converged)} converged"
    if misfits:
        return f"{text}, and the model does not explain {counted(misfits, 'measurement')}."
    return f"{text}."


def print_summary(metrics: dict[str, Any], folder: Path) -> None:
    """The headline metrics, how many converged, every warning and the run folder's path."""
    console, flat = Console(markup=False, highlight=False, emoji=False), flattened(metrics)
    table = Table("Metric", "Value")
    for key, label in ROWS.items():
        if flat.get(key) is not None:
            table.add_row(label, _text(flat[key]))
    for name, own in metrics.get("operator", {}).items():
        table.add_row(f"Estimated {name}", f"{own['value']:g} ± {own['std']:g}")
    for name in EXPERIMENTS:
        for key, value in flattened(metrics.get(name, {})).items():
            if not isinstance(value, list):
                table.add_row(key, _text(value))
            elif len(value) <= 8:
                table.add_row(key, ", ".join(map(_text, value)))
    console.print(table)
    if baselines := metrics.get("baselines"):
        keys = [key for key in BASELINE_COLUMNS if any(key in own for own in baselines.values())]
        table = Table("Baseline", *(BASELINE_COLUMNS[key] for key in keys))
        for name, found in baselines.items():
            table.add_row(name, *(_text(found.get(key, "")) for key in keys))
        console.print(table)
    for note in metrics.get("notes", []):
        console.print(note, soft_wrap=True)
    if reason := flat.get("absent.reason"):
        console.print(reason, soft_wrap=True)
    if "converged" in (each := metrics.get("observations", {})):
        console.print(_verdict(each), style="bold", soft_wrap=True)
    for warning in metrics.get("warnings", []):
        console.print(warning, style="bold red", soft_wrap=True)
    console.print(f"Results: {folder}", soft_wrap=True)
