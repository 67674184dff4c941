from __future__ import annotations

import json

from ..module_utils._core.files import Json, short_digest
from ..module_utils._drafter.rebuild import rebuild
from ..plugin_utils._controller.action import Action


class ActionModule(Action):
    _requires_connection = False

    def work(self, arguments: Json, variables: Json) -> Json:
        # Ansible's own subclasses of int and list would fail the exact type checks.
        given = json.loads(json.dumps(arguments))
        drafter, settings = given["drafter"], given["settings"]
        rebuilt = rebuild(given["tensors"], given["target"], drafter["config"], settings["drafter_config"])
        guesses = [
            f"  {name} = {json.dumps(field.value)} ({field.source})"
            for name, field in sorted(rebuilt.fields.items())
            if field.guess
        ]
        if guesses:
            heading = f"{variables['inventory_hostname']}: guessed, and set by dflash_drafter_config if wrong:"
            self._display.display("\n".join([heading, *guesses]), color="yellow")
        return {
            "id": short_digest([drafter["checksums"], drafter["files"], rebuilt.config]),
            "config": rebuilt.config,
            "guessed": rebuilt.guessed,
            "speculative_tokens": rebuilt.speculative_tokens,
        }
