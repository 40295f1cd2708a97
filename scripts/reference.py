"""Write docs/reference.md: every setting, with its type from the schema and its default."""

import json
import re
import sys
from pathlib import Path

import yaml

from latentinv.app import schema
from latentinv.app.cli import CONF

PAGE = Path(__file__).parents[1] / "docs/reference.md"
INTRODUCTION = """# Settings

Generated from the schema by `python scripts/reference.py`. [Configuration](configuration.md) says
what the settings mean. Some defaults differ for [large images](large-images.md#defaults).
One marked "denoising" holds for [that family](configuration.md#which-model-auto-picks) of prior.
"""


class Auto(schema.MLP, schema.Denoising):
    """`model=auto` has the keys of both families."""


GROUPS = "dataset model prior operator noise observations sampler trainer logger experiment"
SECTIONS = {
    "prior": schema.Prior,
    "trainer": schema.Trainer,
    "logger": schema.Logger,
    "observations/simulated": schema.Simulated,
    "observations/file": schema.Measured,
    "model/auto": Auto,
}
BOUNDS = {"exclusiveMinimum": ">", "minimum": "≥", "exclusiveMaximum": "<", "maximum": "≤"}


def described(kind):
    """A JSON schema in words."""
    if "anyOf" in kind:
        return " or ".join(described(own) for own in kind["anyOf"] if "$ref" not in own)
    if "enum" in kind or "const" in kind:
        return ", ".join(f"`{value}`" for value in kind.get("enum") or [kind["const"]])
    if kind.get("type") == "array":
        return f"list of ({described(kind['items'])})"
    limits = [f"{sign} {kind[name]}" for name, sign in BOUNDS.items() if name in kind]
    limits += [f"multiple of {kind['multipleOf']}"] if "multipleOf" in kind else []
    return " ".join([kind["type"], ", ".join(limits)]).strip()


def shown(value):
    if value == "???":
        return "required"
    if dims := re.fullmatch(r"\$\{by_dims:\$\{.*?\},(.*),(\[.*?\]|\w+)\}", str(value)):
        return f"{shown(dims[1])}; volumes: {shown(dims[2])}"
    if paired := re.fullmatch(r"\$\{by_family:(\$\{.*?\}|\[.*?\]|.*?),(.*)\}", str(value)):
        return f"{shown(paired[1])}; denoising: {shown(paired[2])}"
    if sized := re.fullmatch(r"\$\{by_size:(\[.*?\]|.*?),(.*)\}", str(value)):
        return "`{}`; large images: `{}`".format(*sized.groups())
    if level := re.fullmatch(r"\$\{oc\.select:observations\.default_level,(.*)\}", str(value)):
        return f"`{level[1]}`, if simulated"
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def rows(kind, values, prefix):
    for key, own in kind.model_json_schema()["properties"].items():
        if key in values and key not in ("_target_", "default_level", "study"):
            if key == "external":
                fields = schema.External.model_fields
                defaults = {k: "???" if f.is_required() else f.default for k, f in fields.items()}
                yield from rows(schema.External, defaults, f"{prefix}{key}.NAME.")
            elif isinstance(values[key], dict):
                yield from rows(kind.model_fields[key].annotation, values[key], f"{prefix}{key}.")
            else:
                yield f"| `{prefix}{key}` | {described(own)} | {shown(values[key])} |"


def table(title, lines):
    head = ["| Key | Values | Default |", "| --- | --- | --- |"]
    return "\n".join([f"{title}\n", *(head + lines if lines else ["No settings of its own."])])


def text():
    top = yaml.safe_load((CONF / "config.yaml").read_text())
    parts = [INTRODUCTION.strip(), table("## Top level", list(rows(schema.Config, top, "")))]
    for group in GROUPS.split():
        parts.append(f"## `{group}`")
        for path in sorted((CONF / group).glob("*.yaml")):
            values, prefix = yaml.safe_load(path.read_text()), f"{group}."
            if group == "experiment":
                values, prefix = values.get("study", {}), "study."
            # A file for the whole config has its group's own settings under the group's name.
            values = values.get(group, values)
            kind = SECTIONS.get(group) or SECTIONS.get(f"{group}/{path.stem}")
            target = re.sub(r"\$\{by_size:(.*?),.*", r"\1", values.get("_target_", ""))
            kind = kind or schema.Choice.known.get(target, schema.AnyChoice)
            parts.append(table(f"### `{group}={path.stem}`", list(rows(kind, values, prefix))))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    if "--check" not in sys.argv:
        PAGE.write_text(text(), "utf-8")
    elif PAGE.read_text("utf-8") != text():
        sys.exit(f"{PAGE} is out of date; run scripts/reference.py")
