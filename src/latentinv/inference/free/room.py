"""What the forms of the algebra cost, and which of them to take."""

import torch

from latentinv.inference.free.marginal import BLOCK, Factored, Iterative, Marginal
from latentinv.inference.free.sensor import Sensor
from latentinv.inference.free.summary import MOST_KEPT, draw_count
from latentinv.memory import capacity, require_memory
from latentinv.priors.structured import Covariance

SMALL_ROWS = 4096
MOST_ROWS = 16384
STIFF = 100.0


def chosen_marginal(
    algebra: str,
    sensor: Sensor,
    covariance: Covariance | None,
    generator: torch.Generator,
    final: bool,
) -> Marginal:
    """S is formed if it is small. A larger one is formed for the `final` draws, if iteration would
    be slow and there is memory to spare."""
    rows, auto = sensor.size, algebra == "auto" and covariance is not None
    room = capacity(sensor.device) - 2**30
    if algebra == "factored" or (auto and rows <= SMALL_ROWS and _bytes(rows) < room):
        return Factored(sensor, covariance, generator)
    free = Iterative(sensor, covariance, generator)
    fits = rows <= MOST_ROWS and 2 * free.like.element_size() * rows**2 < room
    if auto and final and fits and free.stiffness > STIFF:
        return Factored(sensor, covariance, generator)
    return free


def _bytes(rows: int) -> int:
    """What forming S takes at most, with its eigenvectors for annealing."""
    return 48 * rows**2


def stored_bytes(pixels: int, latent_dim: int) -> int:
    """What the results of one observation take."""
    return (100 + min(draw_count(pixels), MOST_KEPT)) * pixels + 2**13 * latent_dim


def require_room(count: int, pixels: int, rows: int, latent_dim: int, factored: bool) -> None:
    """Refuse `count` observations whose results and working memory cannot fit."""
    algebra = _bytes(rows) if factored else 4 * rows * (8 * latent_dim + 24 * BLOCK)
    working = 2**29 + 20 * draw_count(pixels) * pixels + algebra + 200 * latent_dim**2
    subject = f"{count} observations with {rows} values each, of images with {pixels} values,"
    require_memory(working + count * stored_bytes(pixels, latent_dim), torch.device("cpu"), subject)
