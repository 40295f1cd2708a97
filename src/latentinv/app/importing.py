"""Loading the large libraries with less waiting."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from latentinv.system.progress import stage


@contextmanager
def importing(what: str) -> Iterator[None]:
    """Name the imports within, and keep the garbage collector away from what they make.

    They make millions of objects that last as long as the process. The collector would walk over
    those again and again, and once more at the exit.
    """
    modules, collecting = len(sys.modules), gc.isenabled()
    gc.disable()
    try:
        with stage(f"Loading {what}"):
            yield
    finally:
        if len(sys.modules) > modules:
            gc.freeze()
        if collecting:
            gc.enable()
