"""Nested plain values: as JSON files, and flattened to dotted keys."""

import json
from pathlib import Path
from typing import Any

import yaml

from latentinv.system.atomic import atomic_path


def write_json(content: dict[str, Any], path: Path) -> None:
    """Write strict JSON, with null for a number that is NaN or infinite."""
    strict = json.loads(json.dumps(content), parse_constant=lambda _: None)
    with atomic_path(path) as partial:
        partial.write_text(json.dumps(strict, indent=2) + "\n", encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes())


def read_yaml(path: Path) -> dict[str, Any]:
    return yaml.load(path.read_bytes(), yaml.CSafeLoader)


def flattened(content: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"a": {"b": 1}} as {"a.b": 1}."""
    flat: dict[str, Any] = {}
    for key, value in content.items():
        name = f"{prefix}{key}"
        flat |= flattened(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat


def columns(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Rows with the same keys, as a list for each key."""
    return {key: [row[key] for row in rows] for key in rows[0]}
