"""Comparing run folders: from the folders to the dashboard, the tables and the figure."""

from collections.abc import Sequence
from pathlib import Path

from latentinv.errors import require_positive
from latentinv.reporting.dashboard.figure import as_pdf
from latentinv.reporting.dashboard.ownership import write_own_files
from latentinv.reporting.dashboard.page import MEGABYTES, page
from latentinv.reporting.dashboard.runs import read_runs
from latentinv.reporting.dashboard.summary import Summary


def compare(
    *folders: str | Path,
    out: str | Path | None = None,
    filter: str = "",
    metrics: Sequence[str] | None = None,
    reference: str | int | None = None,
    against: str | None = None,
    megabytes: float = MEGABYTES,
) -> Path:
    """Compare the runs under `folders` as `latentinv-compare` does, and return the page's path.

    The table of runs is printed, and all files go to `out`, by default the first folder. `filter`
    chooses runs, as in `"operator=blur psnr>=30"`. The summary has the `metrics`, as paired
    differences if `reference` names a run, and its figure plots them `against` a setting. The page
    holds about `megabytes` of pictures at most.
    """
    require_positive(**{"megabytes": megabytes, "the number of folders": len(folders)})
    roots = [Path(folder).expanduser() for folder in folders]
    out = Path(out).expanduser() if out else roots[0]
    name = None if reference is None else str(reference)
    summary = Summary(read_runs(roots), metrics, name, filter.strip())
    runs, tables = summary.runs, summary.tables
    headline, pdf = tables.headline(runs, summary.selection), as_pdf(summary, against)
    texts = {
        "index.html": page(summary, roots, out, against, megabytes),
        "runs.csv": tables.csv(runs),
        "runs.md": headline.markdown(),
        "runs.tex": headline.latex(),
        "runs-observations.csv": tables.observations_csv(runs),
        "runs-summary.csv": summary.csv(),
        "runs-summary.md": summary.sheet.markdown(),
        "runs-summary.tex": summary.sheet.latex(),
    }
    files = {name: text.encode(errors="replace") for name, text in texts.items()}
    write_own_files(out, files | {"runs-summary.pdf": pdf})
    shown = tables.headline(runs, summary.selection + summary.omissions)
    shown.print([bool(run.flags) or not run.finished for run in runs])
    return (out / "index.html").resolve()
