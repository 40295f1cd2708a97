"""The table of runs, as CSV, Markdown, LaTeX and in the terminal."""

import csv
import io
import re
from typing import Any

from rich.console import Console
from rich.table import Table

from latentinv.reporting.dashboard.runs import Run

HEADLINE = {
    "psnr": "PSNR",
    "ssim": "SSIM",
    "coverage": "Coverage",
    "interval_score": "Interval score",
    "log_evidence": "Log evidence",
    "rhat_max": "R-hat",
    "timings.inference": "Seconds",
}
_LATEX = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After \\, a bracket or a star would be read as its option.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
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
        named = key in ("prior.covariance", f"{group}._target_") and all(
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


def status(run: Run) -> str:
    return ", ".join(run.flags) or run.status


def as_csv(runs: list[Run]) -> str:
    """Every metric. Text that a spreadsheet would take for a formula gets a leading quote."""

    def cell(value: Any) -> Any:
        risky = isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value)
        return f"'{value}" if risky else value

    keys, names, text = differing(runs), metric_names(runs), io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(cell, ["run", "status", "flags", *keys, *names, "note"]))
    for run in runs:
        values = [*map(run.settings.get, keys), *map(run.metrics.get, names)]
        writer.writerow(map(cell, [run.name, run.status, " ".join(run.flags), *values, run.note]))
    return text.getvalue()


def _short(runs: list[Run]) -> tuple[list[list[str]], int]:
    """The header and rows with the headline metrics, and how many columns of text lead them."""
    keys, names = differing(runs), [name for name in metric_names(runs) if name in HEADLINE]
    rows = [["Run", "Status", *keys, *(HEADLINE[name] for name in names)]]
    for run in runs:
        settings = (str(run.settings.get(key, "")) for key in keys)
        numbers = (_number(name, run.metrics.get(name)) for name in names)
        rows.append([run.name, status(run), *settings, *numbers])
    plain = [[re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text) for text in row] for row in rows]
    return plain, 2 + len(keys)


def _number(name: str, value: float | None) -> str:
    style = {
        "psnr": ".2f",
        "log_evidence": ".1f",
        "timings.inference": ".1f",
        "interval_score": ".3g",
    }
    return "" if value is None else format(value, style.get(name, ".3f"))


def as_markdown(runs: list[Run]) -> str:
    rows, texts = _short(runs)
    lines = [[re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", text) for text in row] for row in rows]
    lines.insert(1, ["---"] * texts + ["---:"] * (len(rows[0]) - texts))
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def as_latex(runs: list[Run]) -> str:
    """A tabular, which needs the booktabs package."""
    rows, texts = _short(runs)
    escapes = str.maketrans(_LATEX)
    head, *body = (" & ".join(text.translate(escapes) for text in row) + r" \\" for row in rows)
    begin = rf"\begin{{tabular}}{{{'l' * texts}{'r' * (len(rows[0]) - texts)}}}"
    lines = [begin, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def print_table(runs: list[Run]) -> None:
    (header, *rows), texts = _short(runs)
    table = Table(box=None, pad_edge=False)
    for number, title in enumerate(header):
        table.add_column(title, justify="left" if number < texts else "right")
    for run, row in zip(runs, rows, strict=True):
        table.add_row(*row, style=None if status(run) == "finished" else "red")
    # A narrow terminal wraps long lines, where Rich would cut the numbers short.
    Console(markup=False, highlight=False, emoji=False, width=10_000).print(table)
