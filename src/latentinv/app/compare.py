"""Compare the runs under some folders: a dashboard, tables, and a summary for a paper."""

import argparse
import sys
from pathlib import Path

from latentinv.reporting.dashboard.page import MEGABYTES
from latentinv.reporting.dashboard.writing import compare


def main() -> None:
    parser = argparse.ArgumentParser("latentinv-compare", description=__doc__)
    add = parser.add_argument
    add("folders", type=Path, nargs="+", metavar="DIR")
    add("--out", type=Path, help="where to write (default: the first DIR)")
    add(
        "--filter",
        action="append",
        default=[],
        help="keep the runs that match, as on the page: 'operator=blur,mri psnr>=30 converged'",
    )
    add("--metrics", type=lambda text: text.split(","), help="the summary's columns, as psnr,ssim")
    add("--reference", metavar="RUN", help="give paired differences from this run")
    add("--against", metavar="KEY", help="the setting along the figure's axis")
    add(
        "--megabytes",
        type=float,
        default=MEGABYTES,
        help="the room for pictures in the page (default: %(default)g)",
    )
    options = vars(parser.parse_args(_with_filters_attached(sys.argv[1:])))
    folders, filters = options.pop("folders"), options.pop("filter")
    page = compare(*folders, filter=" ".join(filters), **options)
    print(f"Means with standard errors: {page.with_name('runs-summary.md')}, .tex, .csv and .pdf")
    print(f"Dashboard: {page}")


def _with_filters_attached(arguments: list[str]) -> list[str]:
    """Standing alone, a filter such as `-unconverged` would be taken for an option."""
    attached: list[str] = []
    for argument in arguments:
        if attached[-1:] == ["--filter"] and not argument.startswith("--"):
            attached[-1] += f"={argument}"
        else:
            attached.append(argument)
    return attached
