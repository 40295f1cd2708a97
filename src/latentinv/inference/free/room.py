"""What the forms of the algebra cost, and which of them to take."""

import torch

from latentinv.inference.fixed_size.matrix_free.systems import BLOCK, Factored, Iterative, Marginal
from latentinv.inference.free.summary import MOST_KEPT, draw_count
from latentinv.linalg.covariance import Covariance
from latentinv.problem.whitened import Sensor
from latentinv.system.memory import capacity, require_memory

SMALL_ROWS = 4096
MOST_ROWS = 16384
STIFF = 100.0
# What torch itself and the networks take, on the host or on a GPU.
RUNTIME_BYTES = 2**29


def chosen_marginal(
    algebra: str,
    sensor: Sensor,
    covariance: Covariance | None,
    generator: torch.Generator,
    final: bool,
) -> Marginal:
    """S is formed if it is small. A larger one is formed for the `final` draws, if iteration would
    be slow and there is memory to spare."""
    auto = algebra == "auto" and covariance is not None
    always, single, double = affordable_forms(sensor.size, sensor.device)
    if algebra == "factored" or (auto and always):
        return Factored(sensor, covariance, generator)
    free = Iterative(sensor, covariance, generator)
    fits = double if free.like.dtype == torch.float64 else single
    if auto and final and fits and free.stiffness > STIFF:
        return Factored(sensor, covariance, generator)
    return free


def affordable_forms(rows: int, device: torch.device) -> tuple[bool, bool, bool]:
    """Whether S can be formed for every pass, or for the final one in float32, or in float64."""
    room = capacity(device) - 2**30
    single, double = (rows <= MOST_ROWS and 2 * size * rows**2 < room for size in (4, 8))
    return rows <= SMALL_ROWS and _bytes(rows) < room, single, double


def _bytes(rows: int) -> int:
    """What forming S takes at most, with its eigenvectors for annealing."""
    return 48 * rows**2


def stored_bytes(pixels: int, latent_dim: int) -> int:
    """What the results of one observation take."""
    return (100 + min(draw_count(pixels), MOST_KEPT)) * pixels + 2**13 * latent_dim


def require_room(
    count: int, pixels: int, rows: int, latent_dim: int, factored: bool, device: torch.device
) -> None:
    """Refuse `count` observations whose results and working memory cannot fit.

    The work is done on `device`, and the results are kept in the host's memory.
    """
    host = torch.device("cpu")
    algebra = _bytes(rows) if factored else 4 * rows * (8 * latent_dim + 24 * BLOCK)
    working = 20 * draw_count(pixels) * pixels + algebra + 200 * latent_dim**2
    results = count * stored_bytes(pixels, latent_dim)
    subject = f"{count} observations with {rows} values each, of images with {pixels} values,"
    if device != host:
        require_memory(RUNTIME_BYTES + working, device, subject)
    require_memory(RUNTIME_BYTES + results + (working if device == host else 0), host, subject)
