"""The error for mistakes that a user can mend."""

import math
import re


class InputError(ValueError):
    """A setting, file or array that cannot be used. The message is complete on its own."""


def require_positive(**values: float) -> None:
    """Refuse any named value that is not a finite number above zero."""
    for name, value in values.items():
        if not 0 < value < math.inf:
            raise InputError(f"{name} must be positive and finite, got {value}")


def out_of_memory(error: BaseException) -> bool:
    """torch's CPU allocator, oneDNN, cuBLAS and cuDNN say so only in a `RuntimeError`'s text."""
    words = (
        "OutOfMemoryError|can't allocate memory|out of memory|could not create a primitive"
        "|std::bad_alloc|_ALLOC(ATION)?_FAILED"
    )
    said = isinstance(error, RuntimeError) and re.search(words, described(error))
    return isinstance(error, MemoryError) or bool(said)


def described(error: BaseException) -> str:
    """Any error on one line. An unexpected one is given with its type."""
    text = " ".join(str(error).split())
    return text if isinstance(error, InputError | OSError) else f"{type(error).__name__}: {text}"
