"""Finding the files under a user's folder."""

import os
from pathlib import Path


def files_under(folder: Path) -> list[Path]:
    """Every file in name order, hidden ones too. A linked subfolder is followed, but only once."""
    found, visited = [], set()
    for root, subfolders, names in os.walk(folder, followlinks=True):
        subfolders.sort()
        if (place := Path(root).resolve()) in visited:
            subfolders.clear()
        else:
            visited.add(place)
            found += [Path(root, name) for name in names]
    return sorted(found)
