"""The estimates in other programs' formats."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from torch import Tensor

from latentinv.arrays.geometry import Place
from latentinv.data.formats import require_astropy
from latentinv.errors import InputError
from latentinv.inference.posterior import Posterior
from latentinv.results.export.files import PLACED as PLACED
from latentinv.results.export.files import write_images
from latentinv.system.atomic import atomic_buffer

# The command's figures are what `pdf` changes, so there is nothing to do for it here.
FORMATS = sorted(PLACED | {"mat", "pdf"})


def check_formats(formats: Sequence[str]) -> None:
    """Refuse what could not be written, before the work that it is meant to hold."""
    if unknown := [own for own in formats if own not in FORMATS]:
        raise InputError(f"export takes a list of {', '.join(FORMATS)}; got {unknown[0]!r}")
    if "fits" in formats:
        require_astropy("export=[fits]")


def export(
    posterior: Posterior,
    formats: Sequence[str],
    folder: str | Path,
    places: Sequence[Place | None] = (),
) -> None:
    """Write the mean, the MAP, the standard deviation and the 90% bounds under `folder`.

    `formats` are any of `tiff`, `nifti`, `mrc`, `fits`, `dicom` and `mat`. `places`, as
    `read_images` gives them, lend their pixel size and orientation to the results, which must lie
    on the same grid. Images that differ in size are cropped, and `mat` holds them in cell arrays.
    """
    check_formats(formats)
    if places and len(places) != len(posterior):
        raise InputError(f"there are {len(places)} places, for {len(posterior)} observations")
    folder = Path(folder).expanduser()
    lower, upper = posterior.interval(0.9)
    images = {"mean": posterior.mean, "map": posterior.map, "std": posterior.std}
    images |= {"lower": lower, "upper": upper}
    if PLACED.intersection(formats):
        arrays = {
            name: [own.float().cpu().numpy() for own in posterior.crop(values)]
            for name, values in images.items()
        }
        write_images(arrays, posterior.labels, places, formats, folder)
    if "mat" in formats:
        from scipy.io import savemat

        content = {
            name: _cells(posterior.crop(values)) if posterior.unpadded else values.numpy()
            for name, values in images.items()
        }
        content["names"] = np.array(list(map(str, posterior.labels)), dtype=object)
        content |= {"converged": posterior.converged.numpy(), "misfit": posterior.misfit.numpy()}
        with atomic_buffer(folder / "estimates.mat") as file:
            savemat(file, content, oned_as="column")


def _cells(images: list[Tensor]) -> np.ndarray:
    cells = np.empty(len(images), dtype=object)
    for index, image in enumerate(images):
        cells[index] = image.numpy()
    return cells
