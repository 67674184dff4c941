"""`dflash-deploy config`: the config on standard output, and where each field came from on standard error."""

import argparse
import json
import sys
from dataclasses import asdict

import jinja2

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._core.files import Json
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.checks import how_to_set
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.evidence import Rebuilt
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.known import Identity
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.spelling import merged
from ansible_collections.dflash.deploy.plugins.module_utils._models.model import Drafter, Target
from ansible_collections.dflash.deploy.plugins.module_utils._models.shards import read_tensors
from ansible_collections.dflash.deploy.plugins.plugin_utils._actions.drafter_config import (
    TEMPLATE,
    Hints,
    Measure,
    rebuild_config,
)
from ansible_collections.dflash.deploy.plugins.plugin_utils._controller import paths


def run(arguments: argparse.Namespace) -> None:
    show(rebuilt_from(arguments), arguments.json)


def rebuilt_from(arguments: argparse.Namespace, measure: Measure | None = None) -> Rebuilt:
    hints = Hints(_overrides(arguments.set), arguments.sibling, use_table=not arguments.no_known)
    drafter, target = Drafter.at(arguments.drafter), Target.at(arguments.target)
    tensors = read_tensors(drafter.path)["tensors"]
    identity = Identity(
        str(drafter.path), arguments.repo, drafter.size, lambda: paths.memo().sha256(drafter.weights[0])
    )
    return rebuild_config(tensors, drafter.facts(), target.facts(), identity, hints, measure)


def render(config: Json, is_kept: bool = False) -> str:
    template = jinja2.Template(TEMPLATE.read_text(), trim_blocks=True, undefined=jinja2.StrictUndefined)
    return str(template.render(drafter_config=config, drafter_config_is_kept=is_kept))


def show(rebuilt: Rebuilt, as_json: bool, **extra: object) -> None:
    for note in rebuilt.notes:
        print(note, file=sys.stderr)
    text = render(rebuilt.config, rebuilt.is_kept)
    if as_json:
        fields = {name: asdict(field) for name, field in rebuilt.fields.items()}
        report = {"config": json.loads(text), "guessed": rebuilt.guessed, "fields": fields, "notes": rebuilt.notes}
        print(json.dumps({**report, **extra}, indent=2))
    else:
        print(text, flush=True)
        _show_sources(rebuilt)


def _overrides(assignments: list[str]) -> Json:
    overrides: Json = {}
    for assignment in assignments:
        key, _, text = assignment.partition("=")
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            value = key = ""
        if not all(key.split(".")):
            raise DeployError(
                f"--set {assignment} is not a dotted key and a JSON value. Write it like "
                "dflash_config.mask_token_id=4, with text in double quotes."
            )
        for part in reversed(key.split(".")):
            value = {part: value}
        overrides = merged(overrides, value)
    return overrides


def _show_sources(rebuilt: Rebuilt) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(Column("Field", no_wrap=True), Column("Value", overflow="fold"), "Source", box=None, pad_edge=False)
    # A source's details, such as a repository's name, would wrap in every row. They go below, once.
    for name, field in sorted(rebuilt.fields.items(), key=lambda item: item[1].guess):
        kind = field.source.partition(":")[0]
        source = f"GUESS: {kind}" if field.guess else kind
        table.add_row(Text(name), Text(field.shown()), Text(source), style="yellow" if field.guess else None)
    console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
    console.print(table, soft_wrap=False)
    if detailed := sorted({field.source for field in rebuilt.fields.values() if ":" in field.source}):
        console.print("", *detailed, sep="\n")
    example = next((name for name, field in reversed(rebuilt.fields.items()) if field.guess), "block_size")
    console.print(f"\nAny field can be overridden, in the inventory or here. For example:\n  {how_to_set(example)}")
