"""The estimates in other programs' formats."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from torch import Tensor

from latentinv.inference.posterior import Posterior
from latentinv.system.atomic import atomic_buffer


def export(posterior: Posterior, formats: Sequence[str], folder: Path) -> None:
    """`tiff` gives a float file for each observation and estimate, and `mat` one file of all.

    Images that differ in size are cropped, and `mat` then holds them in cell arrays.
    """
    lower, upper = posterior.interval(0.9)
    images = {"mean": posterior.mean, "map": posterior.map, "std": posterior.std}
    images |= {"lower": lower, "upper": upper}
    if "tiff" in formats:
        import tifffile

        for name, values in images.items():
            for stem, own in zip(_stems(posterior.labels), posterior.crop(values), strict=True):
                image = own.float().movedim(0, -1).squeeze(-1).numpy()
                kind = "rgb" if posterior.prior.shape[0] == 3 else "minisblack"
                with atomic_buffer(folder / "tiff" / f"{stem}_{name}.tif") as file:
                    tifffile.imwrite(
                        file,
                        image,
                        photometric=kind,
                        planarconfig="contig" if image.ndim == 3 else None,
                    )
    if "mat" in formats:
        from scipy.io import savemat

        content = {
            name: _cells(posterior.crop(values)) if posterior.unpadded else values.numpy()
            for name, values in images.items()
        }
        content["names"] = np.array(posterior.labels, dtype=object)
        content |= {"converged": posterior.converged.numpy(), "misfit": posterior.misfit.numpy()}
        with atomic_buffer(folder / "estimates.mat") as file:
            savemat(file, content, oned_as="column")


def _cells(images: list[Tensor]) -> np.ndarray:
    cells = np.empty(len(images), dtype=object)
    for index, image in enumerate(images):
        cells[index] = image.numpy()
    return cells


def _stems(names: list[str]) -> list[str]:
    """The files' names without their extensions, unless two would then be the same."""
    stems = []
    for name in names:
        file, _, place = name.rpartition("[") if name.endswith("]") else (name, "", "")
        stems.append(Path(file).stem + (f"_{place[:-1]}" if place else ""))
    counts = Counter(stem.casefold() for stem in stems)
    return [s if counts[s.casefold()] == 1 else f"{s}_{i}" for i, s in enumerate(stems)]
