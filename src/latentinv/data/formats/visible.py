"""The files of a folder that its owner sees, and the names that are safe to repeat."""

import re
from pathlib import Path

from latentinv.system.walking import files_under

HIDDEN = re.compile(r"\..*|~\$.*|__MACOSX|__pycache__|thumbs\.db|desktop\.ini", re.IGNORECASE)
# A scanner may name a file after its patient, so messages show only names like these.
COUNTER = re.compile(r"([a-z]|im|img|image|slice|ct|mr)?[-_]?\d{0,6}(\.[a-z]+)?", re.IGNORECASE)


def visible_files(folder: Path) -> list[Path]:
    """Those under it in name order, without what operating systems and editors leave behind."""
    return [
        path
        for path in files_under(folder)
        if not any(HIDDEN.fullmatch(part) for part in path.relative_to(folder).parts)
    ]
