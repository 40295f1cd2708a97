"""Compare the runs under some folders, as index.html, runs.csv, runs.md and runs.tex."""

import argparse
from pathlib import Path

from latentinv.atomic import atomic_path
from latentinv.errors import InputError
from latentinv.reporting.dashboard.page import page
from latentinv.reporting.dashboard.runs import read_runs
from latentinv.reporting.dashboard.table import as_csv, as_latex, as_markdown, print_table

TITLE = b"<title>latentinv runs</title>"


def main() -> None:
    parser = argparse.ArgumentParser("latentinv-compare", description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", metavar="DIR")
    parser.add_argument("--out", type=Path, help="where to write (default: the first DIR)")
    args = parser.parse_args()
    runs, out = read_runs(args.folders), args.out or args.folders[0]
    if (out / "index.html").exists() and TITLE not in (out / "index.html").read_bytes()[:1000]:
        raise InputError(
            f"{out / 'index.html'} is not a dashboard; choose another folder with --out"
        )
    writers = {"index.html": page, "runs.csv": as_csv, "runs.md": as_markdown, "runs.tex": as_latex}
    for name, write in writers.items():
        with atomic_path(out / name) as partial:
            partial.write_text(write(runs), encoding="utf-8", errors="replace", newline="")
    print_table(runs)
    print(f"Dashboard: {(out / 'index.html').resolve()}")
