"""`index.html`: the runs' numbers and images, the plotting library and our script in one file."""

import base64
import json
import math
import re
from importlib.resources import files
from typing import Any

import numpy as np

from latentinv.reporting.dashboard.runs import SHOWN_IMAGES, Run
from latentinv.reporting.dashboard.table import HEADLINE, differing, metric_names

DATA_BYTES = 22e6
SCRIPTS = ("data.js", "table.js", "plots.js", "images.js", "main.js")


class _Pool:
    """Arrays as text. Runs share many, and each is stored once."""

    def __init__(self) -> None:
        self.index: dict[bytes, int] = {}

    def add(self, values: np.ndarray) -> int:
        return self.index.setdefault(values.tobytes(), len(self.index))

    def picture(self, image: np.ndarray, side: int) -> dict[str, Any]:
        """An image in 255 steps of its own range, with 255 where it has no value."""
        # One stride for both axes keeps the image's proportions. A signal is drawn in full.
        stride = math.ceil(max(image.shape[1:]) / side) if image.shape[1] > 1 else 1
        image = image[:, :: min(stride, max(image.shape[1] // 2, 1)), ::stride]
        known = np.isfinite(image)
        low, high = (
            (float(image[known].min()), float(image[known].max())) if known.any() else (0, 0)
        )
        steps = np.where(known, (image - low) * (254 / (high - low or 1)) + 0.5, 255)
        return {"at": self.add(steps.astype(np.uint8)), "shape": image.shape, "range": [low, high]}


def _pictures(run: Run, pool: _Pool, count: int, side: int) -> list[dict[str, Any]]:
    shown = []
    for index in range(min(count, len(run.images.get("mean", ())))):
        own = {name: images[index] for name, images in run.images.items()}
        if "truth" in own and "error" not in own:
            # Worked out in the page from rounded images, a small error would be lost.
            own["error"] = np.abs(own["mean"] - own["truth"])
        shown.append({name: pool.picture(image, side) for name, image in own.items()})
    return shown


def _data(runs: list[Run], count: int, side: int) -> str:
    pool, keys = _Pool(), differing(runs)
    entries = [
        {
            "name": run.name,
            "status": run.status,
            "flags": run.flags,
            "note": run.note,
            "settings": {key: run.settings[key] for key in keys if key in run.settings},
            "metrics": run.metrics,
            "each": {name: pool.add(values.astype("<f4")) for name, values in run.each.items()},
            "keys": pool.add(np.array(run.keys, dtype="<u4")),
            "calibration": run.calibration,
            "marks": [run.flags_of(index) for index in range(count)],
            "images": _pictures(run, pool, count, side),
        }
        for run in runs
    ]
    content = {"runs": entries, "keys": keys, "metrics": metric_names(runs), "headline": HEADLINE}
    content["pool"] = [base64.b64encode(values).decode() for values in pool.index]
    text = json.dumps(content, separators=(",", ":"), default=str)
    if re.search(r"[:,\[](NaN|-?Infinity)", text):
        text = json.dumps(json.loads(text, parse_constant=str), separators=(",", ":"))
    # No text of a user's can then close the script element.
    return text.replace("<", "\\u003c")


def page(runs: list[Run]) -> str:
    """The page. With many runs, it shows fewer images of each, and then smaller ones."""
    count, side = SHOWN_IMAGES, 256
    while len(data := _data(runs, count, side)) > DATA_BYTES and side > 16:
        count, side = (count // 2, side) if count > 1 else (1, side // 2)
    own = files("latentinv.reporting.dashboard")
    parts = {
        "data": data,
        "plotly": (files("plotly") / "package_data/plotly.min.js").read_text("utf-8"),
        "script": "\n".join((own / name).read_text("utf-8") for name in SCRIPTS),
        "style": (own / "style.css").read_text("utf-8"),
    }
    return re.sub(
        r"\{\{(\w+)\}\}", lambda slot: parts[slot[1]], (own / "page.html").read_text("utf-8")
    )
