"""plan, deploy, rollback, status, verify, logs, history and remove."""

from __future__ import annotations

import argparse
import json
import shutil
import sys
import textwrap

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._core.files import Json

from .board import printable
from .invocation import playbook_for
from .watching import Outcome, Watch

_PLAYBOOKS = {"plan": "deploy", "history": "releases"}
_CHANGING = ("deploy", "rollback", "remove")
_SWITCHING = "Its switch had been asked for. If it has begun, the host finishes or undoes it by itself."
_FAILED, _BAD_INPUT = 1, 2


def run(arguments: argparse.Namespace) -> None:
    command, is_plan = arguments.command, arguments.command == "plan"
    playbook = playbook_for(_PLAYBOOKS.get(command, command), arguments, *["--check"] * is_plan)
    outcome = Watch(arguments.verbose > 0, is_quiet=command not in _CHANGING, shows_messages=not is_plan).run(playbook)
    if "--check" in playbook.options:
        outcome.switching.clear()
    if arguments.json:
        print(json.dumps(_as_data(outcome), indent=2))
    else:
        plans = [text for texts in outcome.messages.values() for text in texts] if is_plan else []
        for text in (*plans, *([outcome.closing["text"]] if outcome.closing else ())):
            print(printable(text), end="\n\n" if text in plans else "\n", flush=True)
    end(outcome, is_changing=command in _CHANGING)


def _as_data(outcome: Outcome) -> Json:
    closing = outcome.closing or {}
    hosts = closing.get("hosts") or {
        host: {"state": _state(outcome, host), "problem": outcome.failures.get(host, "The run ended early.")}
        for host in outcome.states
    }
    said = {host: {"messages": outcome.messages[host], "error": outcome.failures.get(host)} for host in hosts}
    rows = {host: {**row, **said[host]} for host, row in hosts.items()}
    return {"ok": outcome.status == 0, "hosts": rows, "report": closing.get("report")}


def _state(outcome: Outcome, host: str) -> str:
    return _SWITCHING if host in outcome.switching else outcome.states[host]


def end(outcome: Outcome, is_changing: bool) -> None:
    """Return if all went well. Otherwise say why not, and exit."""
    if outcome.signals:
        if is_changing:
            states = [f"{host}: {_state(outcome, host)}" for host in outcome.states]
            advice = "`dflash-deploy status` shows how each ends, and `dflash-deploy rollback` calls a deploy off."
            _complain("Interrupted.", *states, *[advice] * bool(outcome.switching))
        sys.exit(128 + outcome.signals[0])
    if outcome.status == 0:
        return
    if not outcome.failures and not outcome.closing:
        said = "\n".join(outcome.errors).strip()
        raise DeployError(
            printable(said.rpartition("[ERROR]: ")[2]) or f"ansible-playbook ended with {outcome.status}."
        )
    if is_changing or not outcome.closing:
        rows = outcome.closing["hosts"] if outcome.closing else {}
        others = [
            f"{host}: {row['problem']}" for host, row in rows.items() if row["problem"] and host not in outcome.failures
        ]
        untouched = ["No server was touched."] if is_changing and not outcome.closing else []
        _complain(*outcome.failures.values(), *others, *untouched)
    sys.exit(_BAD_INPUT if outcome.is_bad_input else _FAILED)


def _complain(*paragraphs: str) -> None:
    """Fold prose on a terminal. A log's lines, which are indented, stay as they are."""
    width = shutil.get_terminal_size().columns
    wrapper = textwrap.TextWrapper(width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
    print(file=sys.stderr)
    for line in printable("\n".join(paragraphs)).splitlines():
        folds = sys.stderr.isatty() and not line.startswith(" ")
        print(wrapper.fill(line) if folds else line, file=sys.stderr)
