"""The runs' images and figures for the page, as many and as finely as its size allows."""

import base64
import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from latentinv.errors import described
from latentinv.reporting.dashboard.runs import DAMAGE, Run, metric_of, unpadded
from latentinv.reporting.dashboard.settings import grouped
from latentinv.reporting.projections import projections

SHOWN_OBSERVATIONS = 8
# A picture has 255 steps of its own range, and this value where it has none.
NO_VALUE = 255
# A canvas with a longer side fails in some browsers.
LARGEST_SIDE = 8192
# For want of room, the first observation shrinks to the one side, and later ones to the other.
SMALLEST_SIDE, PREVIEW_SIDE = 16, 128
# An observation leaves this share of the room to each later one, which is enough for a preview.
SHARE_FOR_A_PREVIEW = 0.04

Images = dict[str, np.ndarray]


def read_images(run: Run) -> list[dict[str | None, Images]]:
    """For the first observations, the images of our method (None) and of each baseline.

    Each is (channel, height, width), or for a volume (channel, depth, height, width).
    """
    if not (run.folder / "estimates.npz").exists():
        return []
    with np.load(run.folder / "estimates.npz") as file:
        shapes = file.get("shapes")
        ours = {own: _first(file[own], shapes) for own in ("truth", "mean", "std") if own in file}
        y = file["pictures" if "pictures" in file else "observation"]
        y = y if y.ndim in (4, 5) else y.reshape(len(y), 1, -1, y.shape[-1])
        ours["measurement"] = _first(y, file.get("picture_shapes"))
    methods: dict[str | None, dict[str, list[np.ndarray]]] = {None: ours}
    try:
        methods.update(_baselines_images(run, shapes))
    except DAMAGE as error:
        run.problems.append(f"The baselines' images cannot be read: {described(error)}")
    for own in methods.values() if "truth" in ours else ():
        # Worked out in the page from rounded images, a small error would be lost.
        own["error"] = [np.abs(a - b) for a, b in zip(own["mean"], ours["truth"], strict=True)]
    return [
        {method: {kind: each[at] for kind, each in own.items()} for method, own in methods.items()}
        for at in range(len(ours["mean"]))
    ]


def _baselines_images(
    run: Run, shapes: np.ndarray | None
) -> Iterator[tuple[str, dict[str, list[np.ndarray]]]]:
    if not run.baselines or not (run.folder / "baselines.npz").exists():
        return
    with np.load(run.folder / "baselines.npz") as file:
        for name in filter(file.__contains__, run.baselines):
            # A user may have called a baseline `tv_std`, which is then not that of `tv`.
            has_std = f"{name}_std" in file and f"{name}_std" not in run.baselines
            stored = {"mean": name} | ({"std": f"{name}_std"} if has_std else {})
            yield name, {kind: _first(file[key], shapes) for kind, key in stored.items()}


def _first(images: np.ndarray, shapes: np.ndarray | None) -> list[np.ndarray]:
    return unpadded(images[:SHOWN_OBSERVATIONS].copy(), shapes)


class _Picture:
    """`steps` holds every `stride`-th row and column of an image of `shape`, in all its planes."""

    def __init__(self, image: np.ndarray) -> None:
        known = np.isfinite(image)
        values = image[known] if known.any() else np.zeros(1)
        self.range = low, high = float(values.min()), float(values.max())
        steps = (image - low) * ((NO_VALUE - 1) / (high - low or 1)) + 0.5
        self.steps = np.where(known, steps, NO_VALUE).astype(np.uint8)
        self.shape, self.stride = image.shape, 1
        self.projections = _Picture(projections(image)) if image.ndim == 4 else None

    def within(self, side: int) -> np.ndarray:
        """The steps, thinned until the image has at most `side` rows and columns."""
        further = max(_stride(self.shape, side) // self.stride, 1)
        return self.steps[..., ::further, ::further]

    def bytes_within(self, side: int) -> int:
        flat = self.projections.bytes_within(side) if self.projections else 0
        return self.within(side).size + flat

    def thin(self, side: int) -> None:
        self.steps = self.within(side).copy()
        self.stride = max(_stride(self.shape, side), self.stride)


Pictures = dict[str | None, dict[str, _Picture]]
"""Those of one observation, by baseline and kind."""


class _Reader:
    """Reads runs' pictures, each different one once, and holds about `most_bytes` of them."""

    def __init__(self, most_bytes: float) -> None:
        self.known: dict[tuple[bytes, tuple[int, ...]], _Picture] = {}
        self.most_bytes, self.held, self.side = most_bytes, 0, LARGEST_SIDE

    def read(self, run: Run) -> list[Pictures]:
        try:
            observations = read_images(run) if run.finished else []
        except DAMAGE as error:
            run.problems.append(f"The images cannot be read: {described(error)}")
            return []
        return [
            {
                method: {k: self._picture(v) for k, v in kinds.items()}
                for method, kinds in own.items()
            }
            for own in observations
        ]

    def _picture(self, image: np.ndarray) -> _Picture:
        if (key := (_digest(image.tobytes()), image.shape)) not in self.known:
            self.known[key] = picture = _Picture(image)
            picture.thin(self.side)
            self.held += picture.steps.size
        while self.held > self.most_bytes and self.side > SMALLEST_SIDE:
            self.side //= 2
            for picture in self.known.values():
                picture.thin(self.side)
            self.held = sum(picture.steps.size for picture in self.known.values())
        return self.known[key]


def _stride(shape: Sequence[int], side: int) -> int:
    """One stride for both axes keeps an image's proportions. A signal is drawn in full."""
    least = max(shape[-2:]) / side if shape[-2] > 1 else 1
    return 2 ** math.ceil(math.log2(max(least, 1)))


@dataclass
class Gallery:
    """`observations` and `figures` describe each run's pictures, whose bytes are in `store`.

    Runs share many pictures, such as the truth, and each is stored once.
    """

    store: list[str] = field(default_factory=list)
    observations: dict[Run, list[dict[str, Any]]] = field(default_factory=dict)
    figures: dict[Run, dict[Path, int | None]] = field(default_factory=dict)
    _places: dict[bytes, int] = field(default_factory=dict)

    def add(self, content: bytes) -> int:
        if (place := self._places.setdefault(_digest(content), len(self.store))) == len(self.store):
            self.store.append(base64.b64encode(content).decode())
        return place

    def add_figures(self, runs: Sequence[Run], room: float) -> float:
        """Store the figures that fit, the reconstructions first, and return the bytes used.

        All runs get a kind of figure, or none does. The page links to the others.
        """
        self.figures = {run: dict.fromkeys(_figure_files(run)) for run in runs}
        files, used = [(run, path) for run, own in self.figures.items() for path in own], 0
        kinds = grouped(files, lambda own: own[1].name)
        for kind in sorted(kinds, key=lambda own: own[0][1].stem != "reconstructions"):
            if used + (size := sum(path.stat().st_size for _, path in kind)) <= room:
                used += size
                for run, path in kind:
                    self.figures[run][path] = self.add(path.read_bytes())
        return used

    def add_observations(self, runs: Sequence[Run], room: float) -> None:
        """Store the first observations in `room` bytes.

        All runs get the same resolution, since a coarser one would look like a worse result.
        """
        # Pictures that are thinned to save memory would not have fitted anyway.
        reader = _Reader(2 * SHOWN_OBSERVATIONS * room)
        pictures = {run: reader.read(run) for run in runs}
        self.observations = {run: [] for run in runs}
        count, left = max(map(len, pictures.values()), default=0), room
        for index in range(count):
            each = {run: own[index] for run, own in pictures.items() if index < len(own)}
            methods = (kinds for own in each.values() for kinds in own.values())
            distinct = list(dict.fromkeys(own for kinds in methods for own in kinds.values()))
            allowed = left - (count - index - 1) * SHARE_FOR_A_PREVIEW * room
            side, size = _largest_side(distinct, allowed, PREVIEW_SIDE if index else SMALLEST_SIDE)
            if index and size > left:
                break
            left -= size
            entries = {picture: self._entry(picture, side) for picture in distinct}
            for run, own in each.items():
                self.observations[run].append(_observation(run, index, own, entries))

    def _entry(self, picture: _Picture, side: int) -> dict[str, Any]:
        steps, flat = picture.within(side), picture.projections
        found = {"at": self.add(steps.tobytes()), "stored": steps.shape, "shape": picture.shape}
        found["range"] = picture.range
        return found | ({"projections": self._entry(flat, side)} if flat else {})


def _digest(content: bytes) -> bytes:
    return hashlib.sha1(content, usedforsecurity=False).digest()


def _figure_files(run: Run) -> list[Path]:
    """A link in someone else's run folder could lead to any file of the reader's."""
    files = (path for path in run.folder.glob("figures/*.png") if path.is_file())
    own = (path for path in files if path.resolve().is_relative_to(run.folder))
    return sorted(own, key=lambda path: (not path.stem.startswith("reconstructions"), path.name))


def _largest_side(pictures: Sequence[_Picture], room: float, least: int) -> tuple[int, int]:
    """The longest side at which the `pictures` fit, or else the `least`, and their bytes."""
    side = LARGEST_SIDE
    while (size := sum(own.bytes_within(side) for own in pictures)) > room and side > least:
        side //= 2
    return side, size


def _observation(
    run: Run,
    index: int,
    methods: Pictures,
    entries: dict[_Picture, dict[str, Any]],
) -> dict[str, Any]:
    def entry(baseline: str | None) -> dict[str, Any]:
        psnr = run.each.get(metric_of(baseline, "psnr"), np.empty(0))[index : index + 1]
        lines = [f"{own:.1f} dB" for own in psnr] + ([] if baseline else run.flags_of(index))
        pictures = {kind: entries[own] for kind, own in methods[baseline].items()}
        return {"baseline": baseline, "lines": lines, "pictures": pictures}

    return {"image": run.image_ids[index], "methods": list(map(entry, methods))}
