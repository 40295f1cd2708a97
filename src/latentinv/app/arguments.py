"""Paths, keys and names on the command line, which Hydra's grammar would refuse or misread."""

import os
import re

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from latentinv.app.baseline_settings import INTERVAL_KEYS, added_key
from latentinv.app.record import FILE_KEYS

PATH_KEYS = (*FILE_KEYS, "root", "dir", "cache")
ARRAY_KEYS = ("key", "truth_key", "test_key", "coils_key", "noise_key", *INTERVAL_KEYS)
NAMES = ("logger.project", "logger.entity", "hydra.job.name")
# One launch has one of each, so a comma in them is never a sweep.
OUTPUTS = ("hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir", "logger.dir", "cache")
# Quotes, lists, escaped commas, interpolations and the functions of sweeps.
HYDRAS_OWN = re.compile(r"""^['"\[{]|^(choice|range|glob|sort|shuffle|tag|str)\(.*\)$|\\,|\$\{""")


def with_quoted_paths(argument: str) -> str:
    """Quote an override's text, which may have accents or brackets, or look like a number.

    A comma makes a sweep, unless a space follows it, a file has just that name, or the setting
    says where the output goes.
    """
    key, equals, value = argument.partition("=")
    key = added_key(key)
    argument, name = key + equals + value, key.lstrip("+")
    if not re.fullmatch(r"\w[\w.@/-]*", name) or value in ("", "null"):
        return argument
    last = name.rpartition(".")[2]
    if last in PATH_KEYS and _exists(value):
        return f"{key}={_quoted(value)}"
    is_text = last in PATH_KEYS + ARRAY_KEYS or name in NAMES + OUTPUTS
    if is_text and not HYDRAS_OWN.search(value):
        # A column's number stays a number.
        if last in ARRAY_KEYS and re.fullmatch(r"[1-9]\d*", value):
            return argument
    elif _parses(argument) or (not is_text and value.isascii() and HYDRAS_OWN.search(value)):
        return argument
    texts = [value] if name in OUTPUTS else re.split(r",(?! )", value)
    # A space may have been escaped for Hydra already.
    texts = [text if _exists(text) else re.sub(r"\\([ ()\[\]=])", r"\1", text) for text in texts]
    return f"{key}=" + ",".join(text if text == "null" else _quoted(text) for text in texts)


def _exists(text: str) -> bool:
    # Unlike pathlib's, these do not raise for text that cannot be a path.
    return os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _parses(argument: str) -> bool:
    try:
        OverridesParser.create().parse_overrides([argument])
    except HydraException:
        return False
    return True
