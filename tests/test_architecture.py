"""The files and names that docs/architecture.md leads to exist."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/architecture.md").read_text("utf-8")


def test_every_file_exists():
    paths = re.findall(r"`([\w/]+\.py)`", PAGE)
    assert len(paths) > 30
    homes = ROOT, ROOT / "src/latentinv"
    assert [path for path in paths if not any((home / path).exists() for home in homes)] == []


def test_every_name_is_defined_in_its_file():
    pairs = re.findall(r"`([\w.]+)` in `([\w/]+\.py)`", PAGE)
    assert len(pairs) > 15
    for name, path in pairs:
        source = (ROOT / "src/latentinv" / path).read_text("utf-8")
        assert all(re.search(rf"(def|class) {part}\b", source) for part in name.split(".")), name
