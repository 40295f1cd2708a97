"""Compare the runs under some folders: a dashboard, tables, and a summary for a paper."""

import argparse
from pathlib import Path

from latentinv.reporting.dashboard.figure import as_pdf
from latentinv.reporting.dashboard.ownership import write_own_files
from latentinv.reporting.dashboard.page import page
from latentinv.reporting.dashboard.runs import read_runs
from latentinv.reporting.dashboard.summary import Summary
from latentinv.reporting.dashboard.table import headline, observations_csv, runs_csv


def main() -> None:
    parser = argparse.ArgumentParser("latentinv-compare", description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", metavar="DIR")
    parser.add_argument("--out", type=Path, help="where to write (default: the first DIR)")
    parser.add_argument("--metrics", type=lambda text: text.split(","), help="as psnr,ssim")
    parser.add_argument("--reference", metavar="RUN", help="give paired differences from this run")
    parser.add_argument("--against", metavar="KEY", help="the setting along the figure's axis")
    args = parser.parse_args()
    runs, out = read_runs(args.folders), args.out or args.folders[0]
    table, summary = headline(runs), Summary(runs, args.metrics, args.reference)
    texts = {
        "index.html": page(runs),
        "runs.csv": runs_csv(runs),
        "runs.md": table.markdown(),
        "runs.tex": table.latex(),
        "runs-observations.csv": observations_csv(runs),
        "runs-summary.csv": summary.csv(),
        "runs-summary.md": summary.sheet.markdown(),
        "runs-summary.tex": summary.sheet.latex(),
    }
    files = {name: text.encode(errors="replace") for name, text in texts.items()}
    write_own_files(out, files | {"runs-summary.pdf": as_pdf(summary, args.against)})
    table.print([bool(run.flags) or run.status != "finished" for run in runs])
    print(f"Means with standard errors: {(out / 'runs-summary.md').resolve()}, .tex, .csv and .pdf")
    print(f"Dashboard: {(out / 'index.html').resolve()}")
