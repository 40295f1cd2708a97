"""Progress bars for long work."""

from tqdm import tqdm


def progress_bar(label: str, total: int, shown: bool, unit: str, done: int = 0) -> tqdm:
    """A bar on standard error, redrawn seldom enough to keep log files short."""
    return tqdm(desc=label, total=total, initial=done, disable=not shown, unit=unit, mininterval=1)
