"""Reading one array from a user's file."""

import zipfile
from pathlib import Path

import numpy as np
from torch import Tensor

from latentinv.errors import InputError
from latentinv.tensors import finite_tensor


def read_array(path: str | Path, key: str | None = None) -> Tensor:
    """The array in a `.npy` file, or the one named `key` in a `.npz` file. Nothing is unpickled."""
    path = Path(path).expanduser()
    try:
        with path.open("rb") as file:
            content = np.load(file, allow_pickle=False)
            if not isinstance(content, np.ndarray):
                content = content[_chosen(path, content.files, key)]
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise InputError(f"{path} is not a whole .npy or .npz file of numbers") from None
    if content.dtype.kind not in "biuf":
        raise InputError(f"{path} holds values of type {content.dtype}; expected real numbers")
    return finite_tensor(content, str(path))


def _chosen(path: Path, names: list[str], key: str | None) -> str:
    if key is None and len(names) == 1:
        return names[0]
    if key is None or key not in names:
        raise InputError(f"{path} holds the arrays {', '.join(names)}; it needs a key from those")
    return key
