"""`dflash-deploy init`: look at the hosts, and write an inventory that says what was found, or add them to one."""

import argparse
import json
import os
import shlex
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator

import yaml

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError, did_you_mean
from ansible_collections.dflash.deploy.plugins.module_utils._core.files import Json
from ansible_collections.dflash.deploy.plugins.module_utils._core.secrets import without_secrets
from ansible_collections.dflash.deploy.plugins.module_utils._core.settings import DEFAULT_GROUP
from ansible_collections.dflash.deploy.plugins.module_utils._models.hub_cache import looks_like_hub_id
from ansible_collections.dflash.deploy.plugins.plugin_utils._controller.settings import DECLARED, PREFIX, checked

from .._arguments import DEFAULT_INVENTORY
from .board import printable
from .commands import end
from .inventory_file import InventoryFile
from .invocation import Dumper, extra_values, group_for, hosts_named, literally, playbook_for, settings_given
from .model_groups import in_model_groups
from .watching import Watch

# The options that say how a host is reached, and so belong in its inventory.
_VARIABLES = {
    "--user": "ansible_user",
    "--private-key": "ansible_private_key_file",
    "--ssh-common-args": "ansible_ssh_common_args",
    "--connection": "ansible_connection",
    "--become": "ansible_become",
    "--become-user": "ansible_become_user",
    "--become-method": "ansible_become_method",
}
_MODELS = ("dflash_drafter", "dflash_target")


def run(arguments: argparse.Namespace) -> None:
    path, hosts, group = arguments.output, hosts_named(arguments.hosts), group_for(arguments)
    existing = InventoryFile(path, group) if os.path.lexists(path) else None
    for name in filter(hosts.__contains__, existing.hosts if existing else ()):
        raise DeployError(f"{name} exists already in {path}, which was left as it is. Name another with --output.")
    shared, notes = _given(arguments)
    found = in_model_groups(_survey(arguments, existing, shared))
    if existing:
        text = _entries(hosts, found, shared, _inherited(existing), is_added=True)
        existing.add(text)
    else:
        text = inventory_text(hosts, found, shared, group)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    print(json.dumps({"inventory": str(path), "hosts": found}, indent=2) if arguments.json else text)
    notes += [f"{name}: {note}" for name, survey in found.items() for note in _cautions(survey)]
    plan = "dflash-deploy plan" + ("" if path == path.cwd() / DEFAULT_INVENTORY else f" -i {shlex.quote(str(path))}")
    plan += f" -e dflash_hosts={group}" * (group != DEFAULT_GROUP)
    done = f"Added {', '.join(found)} to" if existing else "Wrote"
    print(printable("\n".join([*notes, f"{done} {path}. Next: {plan}"])), file=sys.stderr)


def _given(arguments: argparse.Namespace) -> tuple[Json, list[str]]:
    """Return the variables that the command line sets, and what to say of those that are not to be written."""
    given: Json = {}
    for flag, _, value in (word.partition("=") for word in arguments.passed_on):
        given.update({_VARIABLES[flag]: literally(value) or True} if flag in _VARIABLES else {})
    extra, unread = extra_values(arguments)
    given |= {name: _checked(name, value) for name, value in extra.items() if name != "dflash_hosts"}
    named = settings_given(arguments)
    given |= named
    for name in _MODELS:
        if given.get(name) and not given.get(f"{name}_remote_src") and (name in named or "{" not in given[name]):
            given[name] = literally(_findable(name, given[name]))
        elif name in named:
            given[name] = literally(given[name])
    kept, secret = without_secrets(given)
    notes = [f"{name} may be a secret, so it is not written. Give it with -e, or from a vault." for name in secret]
    return kept, notes + [
        f"{name} has what only Ansible can read, so it is not copied. Give it again." for name in unread
    ]


def _checked(name: str, value: object) -> object:
    if not name.startswith(PREFIX):
        return value
    if name.removeprefix(PREFIX) not in DECLARED:
        raise DeployError(f"{name} is not a setting.{did_you_mean(name, [PREFIX + each for each in DECLARED])}")
    return value if "{{" in str(value) else checked(name.removeprefix(PREFIX), value)


def _findable(name: str, source: str) -> str:
    if os.path.exists(path := os.path.abspath(os.path.expanduser(source))):
        return path
    if not looks_like_hub_id(source):
        raise DeployError(
            f"The {name.removeprefix(PREFIX)} {source} does not exist here, and is no hub id. "
            f"If it is on the host, write it as HOST:{source}."
        )
    return source


def _survey(arguments: argparse.Namespace, existing: InventoryFile | None, shared: Json) -> dict[str, Json]:
    names = list(hosts_named(arguments.hosts))
    paths = [shared[name] for name in _MODELS if shared.get(name) and shared.get(f"{name}_remote_src")]
    # A new host is reached as the file's other hosts are.
    options = [f"--inventory={existing.path}", f"--limit={','.join(names)}"] if existing else []
    outcome = Watch(arguments.verbose > 0, is_quiet=True).run(playbook_for("survey", arguments, *options))
    end(outcome, is_changing=False)
    found = {name: outcome.surveys[name] for name in names if name in outcome.surveys}
    if not found:
        raise DeployError(f"No host was chosen: --limit or dflash_hosts leaves out {', '.join(names)}.")
    for name, survey in found.items():
        for missing in filter(paths.__contains__, survey.pop("missing")):
            nearby = f" Beside its model: {', '.join(survey['drafters'])}." * bool(survey["drafters"])
            raise DeployError(printable(f"{name}: {missing} does not exist on this host. Correct that path.{nearby}"))
    return found


def _inherited(existing: InventoryFile) -> Json:
    # Only Ansible can read all that group_vars may hold. The drafter is the one thing that a guess must not override.
    has_more = existing.path.with_name("group_vars").is_dir()
    return {**({"dflash_drafter": "unknown"} if has_more else {}), **existing.variables}


def inventory_text(hosts: dict[str, Json], found: dict[str, Json], shared: Json, group: str = DEFAULT_GROUP) -> str:
    lines = ["# The model, address, key and GPUs come from the server that is running.", f"{group}:", "  hosts:"]
    lines += [textwrap.indent(_entries(hosts, found, shared, shared), "    ").rstrip(), "  vars:"]
    lines += [textwrap.indent(_entry(name, value), "    ") for name, value in shared.items()]
    if "dflash_drafter" not in shared and not all(each.get("live") or _offered(each) for each in found.values()):
        lines += ["    # Fill this in: a file or folder on this machine, or a hub id.", "    dflash_drafter:"]
    if "dflash_calibrate" not in shared:
        lines += ["    # Measure the config's guessed fields before the cutover.", "    # dflash_calibrate: true"]
    return "\n".join([*lines, ""])


def _entries(
    hosts: dict[str, Json], found: dict[str, Json], given: Json, inherited: Json, is_added: bool = False
) -> str:
    """In a file that exists, what was given goes under each new host, so that the others stay as they are."""
    lines = []
    for name, survey in found.items():
        own = {**_on_host(survey, given, inherited), **(given if is_added else {}), **hosts[name]}
        own |= _merged(survey, given)
        if survey.get("group") and "dflash_model_group" not in given:
            own["dflash_model_group"] = survey["group"]["name"]
        if is_added:
            flags = (f"{each}_remote_src" for each in _MODELS if each in given)
            own = {**{flag: False for flag in flags if flag in inherited}, **own}
        advice = _advice(survey, {**inherited, **own})
        lines += [*map(_comment, _described(survey)), _entry(name, None).removesuffix(" null")]
        lines += [textwrap.indent(text, "  ") for text in (*(_entry(*each) for each in own.items()), *advice)]
    return "\n".join([*lines, ""])


def _offered(survey: Json) -> str | None:
    return str(survey["drafters"][0]) if len(survey.get("drafters", ())) == 1 else None


def _on_host(survey: Json, given: Json, inherited: Json) -> Json:
    """Return the settings that come from the host. A default is written only where the group has another value."""
    if live := survey.get("live"):
        replaced: tuple[str, ...] = ("dflash_drafter", "dflash_speculation") if given.get("dflash_drafter") else ()
        replaced += ("dflash_vllm_command",) if given.get("dflash_vllm_version") else ()
        replaced += (
            ("dflash_vllm_image",) if given.get("dflash_vllm_version") or given.get("dflash_vllm_command") else ()
        )
        return {
            name: literally(value)
            for name, value in live["settings"].items()
            if name not in given and not name.startswith(replaced) and (value not in (None, {}) or name in inherited)
        }
    if _offered(survey) and not (given.get("dflash_drafter") or inherited.get("dflash_drafter")):
        return {"dflash_drafter": literally(_offered(survey)), "dflash_drafter_remote_src": True}
    return {}


def _merged(survey: Json, given: Json) -> Json:
    """One more option on the command line must not take away those that the server has."""
    live = (survey.get("live") or {}).get("settings", {})
    names = (name for name, value in given.items() if isinstance(value, dict) and live.get(name))
    return {name: {**literally(live[name]), **given[name]} for name in names}


def _entry(name: str, value: object) -> str:
    return yaml.dump({name: value}, Dumper=Dumper, width=sys.maxsize, allow_unicode=True, sort_keys=False).rstrip()


def _comment(text: str) -> str:
    return f"# {' '.join(filter(str.isprintable, text.split()))}"


def _described(survey: Json) -> Iterator[str]:
    cards = Counter(gpu["name"] for gpu in survey["gpus"])
    yield ", ".join(f"{count} x {name}" for name, count in cards.items()) or survey["no_gpus"] or "No GPU."
    for server in survey["servers"]:
        yield f"{server['engine']} on port {server['port']}, as {server['user']}: {server['model']}"
    if group := survey.get("group"):
        yield f"It is rank {group['rank']} of its model. Rank 0, the head, must come first."
    if live := survey.get("live"):
        yield f"Its settings are those of its release {live['release']}."
    yield from _cautions(survey)


def _cautions(survey: Json) -> Iterator[str]:
    if missing := survey.get("ranks_missing"):
        yield f"Its model spans {missing} more hosts than were found. Give them the same dflash_model_group."
    if survey.get("is_unreadable"):
        yield "Only root can read how it was deployed. To get those settings, delete its entry and run init --become."
    for name in (survey.get("live") or {}).get("left_out", ()):
        yield f"{name} may be a secret, so it is not written. Add it from a vault, or a deploy will drop it."


def _advice(survey: Json, variables: Json) -> Iterator[str]:
    is_managed = survey.get("live") or survey.get("is_unreadable")
    if (survey["needs_root"] or survey.get("is_unreadable")) and "ansible_become" not in variables:
        yield "ansible_become: true  # to stop that server"
    if not survey["gpus"] and "dflash_device" not in variables:
        yield "# dflash_device: cpu  # to do without a GPU"
    if is_managed:
        return
    if len(survey["servers"]) > 1 and "dflash_replace" not in variables:
        yield f"# dflash_replace: {survey['servers'][0]['port']}  # choose one of these ports"
    if not survey["servers"] and "dflash_target" not in variables:
        yield "# dflash_target: Qwen/Qwen3.6-27B  # needed, since no server runs here"
    drafters = survey.get("drafters", ())
    if variables.get("dflash_drafter") in drafters:
        yield "# That drafter is beside the model, and has its width."
    elif drafters and not variables.get("dflash_drafter_remote_src"):
        yield "# To use a drafter that is beside the model:"
        yield from (_comment(_entry("dflash_drafter", literally(each))) for each in drafters)
        yield "# dflash_drafter_remote_src: true"
