"""Writing a file so that readers see all of it or none."""

import io
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from latentinv.errors import InputError


@contextmanager
def atomic_path(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` once the block has finished."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial{path.suffix}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_buffer(path: str | Path) -> Iterator[io.BytesIO]:
    """Like `atomic_path`, through memory, for libraries that garble the error of a full disk."""
    yield (buffer := io.BytesIO())
    with atomic_path(path) as partial:
        partial.write_bytes(buffer.getbuffer())


def require_space(folder: Path, size: int) -> None:
    """Refuse to start on work whose result could not be written."""
    if (free := shutil.disk_usage(folder).free) < size:
        raise InputError(
            f"{folder} needs about {size / 1e6:.1f} MB, and its disk has {free / 1e6:.1f} MB free"
        )
