"""A picture of a dashboard, with some runs ticked."""

import argparse
import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", type=Path)
    parser.add_argument("picture", type=Path)
    parser.add_argument("runs", nargs="+")
    args = parser.parse_args()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1360, "height": 900})
        page.goto(args.page.resolve().as_uri())
        for box in page.get_by_role("checkbox").all():
            box.uncheck()
        for name in args.runs:
            page.get_by_role("checkbox", name=name, exact=True).check()
        page.screenshot(path=args.picture, full_page=True)


if __name__ == "__main__":
    main()
