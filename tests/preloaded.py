"""What the server that `commands.py` forks from has done already, so that no command repeats it."""

import gc
import io
import pkgutil
from contextlib import suppress
from importlib import import_module

from commands import TINY
from jobs import composed
from matplotlib.figure import Figure

import latentinv

OTHERS = [
    # A fork imports its parent's main module.
    "pytest",
    *("h5netcdf.legacyapi", "scipy.io", "scipy.stats", "tifffile", "torch.profiler"),
    *("matplotlib.backends.backend_pdf", "optuna", "submitit", "wandb"),
]
OWN = [module.name for module in pkgutil.walk_packages(latentinv.__path__, "latentinv.")]

for name in OWN + OTHERS:
    # It needs an extra, and few commands need it.
    if name != "latentinv.reporting.workspace":
        # A command that needs a missing module says so itself.
        with suppress(ImportError):
            import_module(name)

# Hydra finds its plugins once, and its parsers learn from what they have read.
composed(*TINY, return_hydra_config=True)

# The first figure finds the fonts, and the first logarithmic axis builds the parser of formulas.
(figure := Figure()).subplots().semilogy([1, 100])
figure.savefig(io.BytesIO())

# Otherwise each fork's collector walks over all of this, and thereby copies it. Forks are brief,
# so it need not run often either.
gc.freeze()
gc.set_threshold(50_000)
