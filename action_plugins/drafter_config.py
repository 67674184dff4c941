from __future__ import annotations

import json

from ..module_utils._core.files import Json, short_digest
from ..module_utils._drafter.known import Clues
from ..plugin_utils._controller.action import Action
from ..plugin_utils._controller.drafter_config import Hints, rebuild_config


class ActionModule(Action):
    _requires_connection = False
    is_staging_step = True

    def work(self, arguments: Json, variables: Json) -> Json:
        # Ansible's own subclasses of int and list would fail the exact type checks.
        given = json.loads(json.dumps(arguments))
        drafter, settings = given["drafter"], given["settings"]
        clues = Clues(
            drafter["origin"],
            settings["drafter_repo"],
            drafter["size"],
            lambda: drafter["checksums"]["model.safetensors"],
        )
        hints = Hints(settings["drafter_config"], settings["drafter_sibling"])
        rebuilt = rebuild_config(given["tensors"], drafter, given["target"], clues, hints)
        lines = [f"{variables['inventory_hostname']}: {note}" for note in rebuilt.notes]
        if rebuilt.guessed:
            lines.append(
                f"{variables['inventory_hostname']}: these are guesses, which dflash_drafter_config overrides:"
            )
            guesses = {name: field for name, field in rebuilt.fields.items() if field.guess}
            lines += [f"  {name} = {field.shown()} ({field.source})" for name, field in guesses.items()]
        if lines:
            self._display.display("\n".join(lines), color="yellow")
        return {
            "id": short_digest([drafter["checksums"], drafter["files"], rebuilt.config]),
            "config": rebuilt.config,
            "guessed": rebuilt.guessed,
            "speculative_tokens": rebuilt.speculative_tokens,
        }
