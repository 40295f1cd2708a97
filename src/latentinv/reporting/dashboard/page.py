"""`index.html`: the runs' numbers and images, the plotting library and our scripts in one file."""

import json
import os
import re
import shlex
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote

import yaml

from latentinv.reporting.dashboard import filtering
from latentinv.reporting.dashboard.figure import axis_key, is_flagged, places_of
from latentinv.reporting.dashboard.lookup import lookup
from latentinv.reporting.dashboard.pictures import NO_VALUE, Gallery
from latentinv.reporting.dashboard.pooling import Row
from latentinv.reporting.dashboard.runs import Run
from latentinv.reporting.dashboard.settings import group_of, short_texts
from latentinv.reporting.dashboard.sheets import FORMULA
from latentinv.reporting.dashboard.summary import KEYS_IN_A_NAME, TITLES, Counts, Summary, counts_of
from latentinv.reporting.dashboard.table import HEADLINE

# Pictures make up most of the page, which a browser has to read whole before it shows anything.
MEGABYTES = 20.0
SHARE_FOR_FIGURES = 0.25
SCRIPTS = (
    *("data.js", "filter.js", "view.js", "table.js", "details.js", "summary.js"),
    *("plots.js", "painting.js", "images.js", "main.js"),
)


def page(
    summary: Summary,
    folders: Sequence[Path] = (),
    out: Path = Path(),
    against: str | None = None,
    megabytes: float = MEGABYTES,
) -> str:
    """The page for the folder `out`, with about `megabytes` of pictures at most.

    It opens with the summary's metrics and reference, and plots them `against` a setting.
    `folders` go into the command that it shows.
    """
    # Base64 takes four characters for three bytes.
    gallery, room = Gallery(), 0.75e6 * megabytes
    room -= gallery.add_figures(summary.runs, SHARE_FOR_FIGURES * room)
    gallery.add_observations(summary.runs, room)
    content = _runs(summary, gallery, out) | _rows(summary, gallery)
    content["filter"] = _filter(summary)
    content["command"] = shlex.join(["latentinv-compare", *(str(own.resolve()) for own in folders)])
    content["defaults"] = {
        "metrics": summary.metrics,
        "against": axis_key(summary, against),
        "reference": summary.reference and summary.names(summary.reference)[0],
    }
    content |= {"store": gallery.store, "noValue": NO_VALUE, "formula": FORMULA}
    own = files("latentinv.reporting.dashboard")
    parts = {
        "data": _as_json(content),
        "plotly": (files("plotly") / "package_data/plotly.min.js").read_text("utf-8"),
        "script": "\n".join((own / name).read_text("utf-8") for name in SCRIPTS),
        "style": (own / "style.css").read_text("utf-8"),
    }
    return re.sub(
        r"\{\{(\w+)\}\}", lambda slot: parts[slot[1]], (own / "page.html").read_text("utf-8")
    )


def _as_json(content: dict[str, Any]) -> str:
    text = json.dumps(content, separators=(",", ":"), default=str)
    if re.search(r"[:,\[](NaN|-?Infinity)", text):
        text = json.dumps(json.loads(text, parse_constant=str), separators=(",", ":"))
    # No text of a user's can then close the script element.
    return text.replace("<", "\\u003c")


def _runs(summary: Summary, gallery: Gallery, out: Path) -> dict[str, Any]:
    """The table of runs, with what opens from each of its rows."""
    tables, short = summary.tables, short_texts(run.name for run in summary.runs)
    columns = [{"key": key, "title": key} for key in tables.keys]
    columns += [{"key": key, "title": HEADLINE[key]} for key in tables.headline_metrics]
    cells = {run: tables.cells(run) for run in summary.runs}
    short_cells = [short_texts(column) for column in zip(*cells.values(), strict=True)]
    entries = [
        {
            "name": run.name,
            "short": short[run.name],
            "status": run.status,
            "flags": run.flags,
            "cells": cells[run],
            "shortCells": [own[cell] for own, cell in zip(short_cells, cells[run], strict=True)],
            "csv": tables.csv_line(run),
            "calibration": run.calibration,
            "observations": gallery.observations[run],
            "details": _details(run, gallery, out),
        }
        for run in summary.runs
    ]
    heading = {"columns": columns, "settings": len(tables.keys), "csv": tables.csv_heading()}
    return {"runs": entries, "table": heading}


def _details(run: Run, gallery: Gallery, out: Path) -> dict[str, Any]:
    figures = [
        {"name": path.stem, "at": place, "link": _link(path, out)}
        for path, place in gallery.figures[run].items()
    ]
    facts = {key: run.record.get(key) for key in ("device", "threads", "git_commit", "versions")}
    return {
        "folder": str(run.folder),
        "link": _link(run.folder, out) + "/",
        "problems": run.problems,
        "warnings": run.warnings,
        "notes": run.notes,
        "config": _as_yaml(run.config),
        "record": _as_yaml({key: own for key, own in facts.items() if own is not None}),
        "figures": figures,
        "wandb": _wandb(run),
    }


def _as_yaml(content: dict[str, Any]) -> str:
    options: dict[str, Any] = {"sort_keys": False, "allow_unicode": True}
    return yaml.dump(content, Dumper=yaml.CSafeDumper, **options) if content else ""


def _link(path: Path, out: Path) -> str:
    """A relative address, which still holds after the page and the runs have moved together."""
    relative = Path(os.path.relpath(path, out.resolve())).as_posix()
    return quote(relative, errors="surrogateescape")


def _wandb(run: Run) -> dict[str, str]:
    """A run knows its address only if it was uploaded as it went."""
    address, logger = str(run.record.get("wandb_url")), run.config.get("logger")
    if re.match(r"https?://", address):
        return {"address": address, "text": address}
    if not isinstance(logger, dict) or logger.get("mode") == "disabled" or "id" not in run.record:
        return {"text": "This run was not logged." if run.config else "Unknown."}
    identity, project, entity = run.record["id"], logger.get("project"), logger.get("entity")
    text = f"Run {identity} of the project {project}, once it has been uploaded"
    if not entity:
        return {"text": f"{text}."}
    path = quote(f"{entity}/{project}/runs/{identity}")
    return {"address": f"https://wandb.ai/{path}", "text": f"{text} to wandb.ai"}


def _rows(summary: Summary, gallery: Gallery) -> dict[str, Any]:
    """The summary's rows, and all their means and differences."""
    places = {run: place for place, run in enumerate(summary.runs)}
    tables, ours = summary.tables, [row for row in summary.rows if row.baseline is None]
    general = [name for name in tables.metrics if group_of(name) not in ("baselines", "plan")]
    general = [name for name in general if not name.startswith("timings.baselines.")]
    references = sorted(ours, key=lambda row: row is not summary.reference)
    found: dict[str, Any] = {}
    for name, others, metrics in (
        ("means", [None], general),
        ("differences", references, tables.headline_metrics),
    ):
        index, numbers = lookup(summary, others, list(dict.fromkeys(metrics + summary.metrics)))
        found[name] = index | {"at": gallery.add(numbers.astype("<f8").tobytes())}
    keys = [
        {
            "key": key,
            "label": summary.labels[key],
            "isChoice": key in summary.choices,
            "places": [
                {"value": value, "short": summary.short_values[key][str(value)]}
                for value in places_of(summary, key)
            ],
        }
        for key in summary.keys
    ]
    rows = [_row(summary, row, places) for row in summary.rows]
    found |= {"titles": TITLES, "counts": Counts._fields, "keysInAName": KEYS_IN_A_NAME}
    return found | {"rows": rows, "keys": keys}


def _row(summary: Summary, row: Row, places: dict[Run, int]) -> dict[str, Any]:
    replicates = [
        {
            "runs": [places[run] for run in summary.kept(replicate.runs)],
            "counts": counts_of(row, [replicate]),
            "flagged": is_flagged(row, [replicate]),
        }
        for replicate in row.replicates
    ]
    settings = {key: row.settings[key] for key in summary.keys if key in row.settings}
    return {
        "method": row.method,
        "name": summary.method_name(row),
        "ours": row.baseline is None,
        "settings": settings,
        "shortSettings": {key: summary.short_values[key][str(v)] for key, v in settings.items()},
        "problem": [key for key in row.problem if key in settings],
        "phrases": summary.phrases(row),
        "replicates": replicates,
    }


def _filter(summary: Summary) -> dict[str, Any]:
    """The filter's grammar, and its catalogue for the runs that the page holds."""
    catalogue, places = summary.catalogue, summary.places
    return {
        "applied": summary.where,
        "fields": {key: [own[at] for at in places] for key, own in catalogue.fields.items()},
        "names": catalogue.names,
        "text": [catalogue.text[at] for at in places],
        "patterns": {"term": filtering.TERM, "value": filtering.VALUE, "number": filtering.NUMBER},
        "states": filtering.STATES,
        "messages": filtering.MESSAGES,
    }
