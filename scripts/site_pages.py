"""Hooks of MkDocs that turn pages which are written for the repository into pages of the site."""

import re
from pathlib import Path

from mkdocs.structure.files import File

PAGES = {
    "README.md": "index.md",
    "CHANGELOG.md": "changelog.md",
    "CONTRIBUTING.md": "contributing.md",
}
# A link of api.md, such as [`li.train`](../src/latentinv/training/train.py).
SOURCE_LINK = re.compile(r"\[`([\w.]+)`\]\(\.\./src/([\w/]+)\.py\)")


def _relinked(link):
    label, target = link.groups()
    if target in PAGES or target.startswith(("docs/", "https:")):
        return f"[{label}]({PAGES.get(target) or target.removeprefix('docs/')})"
    return label


def on_files(files, config):
    """Add the files at the top of the repository as pages."""
    for source, page in PAGES.items():
        text = (Path(config.config_file_path).parent / source).read_text("utf-8")
        content = re.sub(r"\[([^]]*)\]\(([^)]+)\)", _relinked, text)
        files.append(File.generated(config, page, content=content))
    return files


def _identifier(link):
    """The dotted path of the object that a `SOURCE_LINK` names. Such an object may be a package."""
    label, file = link.groups()
    module, name = file.removesuffix("/__init__").replace("/", "."), label.rpartition(".")[2]
    return module if module == f"latentinv.{name}" else f"{module}.{name}"


def _documented(section):
    """The section, followed by the documentation of each object that it links to.

    A strict build fails if an object is not in the file that its link names.
    """
    entries = "".join(f"\n::: {_identifier(link)}" for link in SOURCE_LINK.finditer(section))
    linked = SOURCE_LINK.sub(lambda link: f"[`{link[1]}`][{_identifier(link)}]", section)
    return f"{linked}{entries}\n\n"


def on_page_markdown(markdown, page, **_):
    """The site has no source files, so its API page shows their signatures and docstrings."""
    if page.file.src_uri != "api.md":
        return markdown
    return "".join(map(_documented, re.split(r"^(?=## )", markdown, flags=re.M)))
