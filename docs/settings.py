"""Prints docs/settings.md from the roles' argument specs. `make docs` runs it, and a test holds the two together."""

import json
from pathlib import Path

import yaml

ROLES = Path(__file__).resolve().parents[1] / "roles"
INTRODUCTION = """\
# Settings

Set these in the inventory, or with `-e`. A name that is not here is refused, with the nearest one suggested.
`make docs` writes this page from the roles' argument specs."""


def default_of(option):
    if "default" not in option:
        return ""
    text = json.dumps(option["default"])
    return f"`{text}`" if len(text) < 40 else "built in"


def main():
    print(INTRODUCTION)
    for path in sorted(ROLES.glob("*/meta/argument_specs.yml")):
        spec = yaml.safe_load(path.read_text())["argument_specs"]["main"]
        print(f"\n## {spec['short_description']}\n\n| Setting | Type | Default | Meaning |\n|---|---|---|---|")
        for name, option in spec["options"].items():
            kind = ", ".join(f"`{each}`" for each in option.get("choices", ())) or option["type"]
            meaning = option["description"].replace("~", "\\~")
            print(f"| `{name}` | {kind} | {default_of(option)} | {meaning} |")


main()
