"""Paths on the command line, which Hydra's grammar would refuse or misread."""

import re
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

from latentinv.app.record import FILE_KEYS

PATH_KEYS = (*FILE_KEYS, "root", "dir", "cache")


def with_quoted_paths(argument: str) -> str:
    """Quote an override's path, which may have accents or brackets, or look like a number.

    A list of paths stays a sweep, unless a file has just that name.
    """
    key, _, value = argument.partition("=")
    if key.rpartition(".")[2].lstrip("+") not in PATH_KEYS or value in ("", "null"):
        return argument
    if re.search(r"""^['"\[{]|^\w+\(.*\)$|\\,|\$\{""", value) and not Path(value).exists():
        return argument
    paths = [value] if Path(value).exists() else value.split(",")
    # A space may have been escaped for Hydra already.
    texts = (
        path if Path(path).exists() else re.sub(r"\\([ ()\[\]=])", r"\1", path) for path in paths
    )
    return f"{key}=" + ",".join(
        text if text == "null" else QuotedString(text, Quote.single).with_quotes() for text in texts
    )
