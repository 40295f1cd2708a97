"""Named arrays as an `.npz` file."""

from pathlib import Path
from typing import Any

import numpy as np

from latentinv.system.atomic import atomic_path


def write_arrays(arrays: dict[str, Any], path: Path) -> None:
    with atomic_path(path) as partial:
        np.savez(partial, **arrays)
