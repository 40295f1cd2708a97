"""The files of a folder that its owner sees."""

import re
from pathlib import Path

from latentinv.system.walking import files_under

HIDDEN = re.compile(r"\..*|~\$.*|__MACOSX|__pycache__|thumbs\.db|desktop\.ini", re.IGNORECASE)


def visible_files(folder: Path) -> list[Path]:
    """Those under it in name order, without what operating systems and editors leave behind."""
    return [
        path
        for path in files_under(folder)
        if not any(HIDDEN.fullmatch(part) for part in path.relative_to(folder).parts)
    ]
