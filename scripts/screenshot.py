"""A picture of a dashboard, down to the images of its ticked runs."""

import argparse
import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright

WIDTH = 1280


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", type=Path)
    parser.add_argument("picture", type=Path)
    parser.add_argument("view", nargs="?", default="", help="what follows # in the page's address")
    args = parser.parse_args()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 900})
        page.goto(f"{args.page.resolve().as_uri()}#{args.view}", timeout=0)
        # The command under the summary has the absolute paths of the runs.
        page.add_style_tag(content="#command, p:has(+ #command) { display: none; }")
        ticked = page.locator("#runs :checked").count()
        last = page.locator("#images .tiles").nth(ticked - 1).bounding_box()
        part = {"x": 0, "y": 0, "width": WIDTH, "height": last["y"] + last["height"] + 6}
        page.screenshot(path=args.picture, full_page=True, clip=part, timeout=0)


if __name__ == "__main__":
    main()
