"""A hook of MkDocs that makes pages of the files at the top of the repository."""

import re
from pathlib import Path

from mkdocs.structure.files import File

PAGES = {
    "README.md": "index.md",
    "CHANGELOG.md": "changelog.md",
    "CONTRIBUTING.md": "contributing.md",
}


def _relinked(link):
    label, target = link.groups()
    if target in PAGES or target.startswith(("docs/", "https:")):
        return f"[{label}]({PAGES.get(target) or target.removeprefix('docs/')})"
    return label


def on_files(files, config):
    for source, page in PAGES.items():
        text = (Path(config.config_file_path).parent / source).read_text("utf-8")
        content = re.sub(r"\[([^]]*)\]\(([^)]+)\)", _relinked, text)
        files.append(File.generated(config, page, content=content))
    return files
