"""Every use of an Ansible interface that is not meant for plugins. The ceiling on ansible-core is for these.

Ansible is imported late: that takes a third of a second, which the commands that run no playbook need not pay.
"""

import contextlib
import copy
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Tasks that Ansible reads only when it gets to them.
UNREAD = "unread"


@dataclass(frozen=True)
class ListedTask:
    # A module's full name, ROLE/FILE for an include_role, or UNREAD.
    name: str
    is_selected: bool
    is_always_run: bool = False
    # It is the task that is running, or has included that.
    is_current: bool = False


def run_folder() -> Path:
    """Ansible makes this folder for one run, with mode 0700, and deletes it even after Ctrl-C."""
    from ansible import constants

    return Path(constants.DEFAULT_LOCAL_TMP)


def only_lists_the_playbook() -> bool:
    from ansible import context

    return any(context.CLIARGS.get(flag) for flag in ("syntax", "listtasks", "listtags"))


def task_id(action: Any) -> str:
    return str(action._task._uuid)


def _on_the_stack(kind: type) -> Any:
    values = (value for frame, _ in traceback.walk_stack(sys._getframe()) for value in frame.f_locals.values())
    return next((value for value in values if type(value) is kind), None)


def listed_tasks(action: Any, variables: dict[str, Any]) -> Iterator[ListedTask]:
    """Yield the tasks of all the playbook's plays, each with Ansible's own verdict on its tags."""
    from ansible import context
    from ansible.errors import AnsibleError
    from ansible.playbook import Playbook

    # A play does not know its playbook. A worker is forked, so its stack still has the executor's.
    playbook = _on_the_stack(Playbook)
    lineage, parent = set(), action._task
    while parent:
        lineage.add(parent._uuid)
        parent = parent._parent
    for play in playbook.get_plays() if playbook else [action._task.get_play()]:
        for task in (task for block in play.compile() for task in block.get_tasks()):
            try:
                is_selected = task.evaluate_tags(play.only_tags, play.skip_tags, {**play.vars, **variables})
            except AnsibleError:
                # Its tags are a template, over variables that it has yet to get.
                is_selected = True
            yield ListedTask(_name_of(task), is_selected, "always" in task.tags, task._uuid in lineage)
    if not playbook or len(context.CLIARGS.get("args", ())) > 1:
        yield ListedTask(UNREAD, is_selected=True)


def _name_of(task: Any) -> str:
    from ansible.playbook.role_include import IncludeRole
    from ansible.playbook.task_include import TaskInclude

    if isinstance(task, IncludeRole):
        name = f"{task._role_name}/{task._from_files.get('tasks', 'main')}".removesuffix(".yml")
        return name if name.startswith("dflash.deploy.") and "{" not in name else UNREAD
    if isinstance(task, TaskInclude):
        return UNREAD
    return str(task.resolved_action if "dflash.deploy" in (task.collections or ()) else task.action)


def hosts_matching(pattern: str, groups: Mapping[str, Sequence[str]]) -> list[str]:
    from ansible.inventory.manager import InventoryManager
    from ansible.parsing.dataloader import DataLoader

    inventory = InventoryManager(DataLoader(), parse=False)
    for group, hosts in groups.items():
        inventory.add_group(group)
        for host in hosts:
            inventory.add_host(host, group)
    return [host.name for host in inventory.get_hosts(pattern)]


def has_config_file() -> bool:
    from ansible.config.manager import find_ini_config_file

    return bool(find_ini_config_file())


def configured_prompts() -> list[str]:
    """Return the flags that the user's ansible.cfg or environment stands in for."""
    from ansible.config.manager import ConfigManager

    names = {"--ask-pass": "ASK_PASS", "--ask-become-pass": "BECOME_ASK_PASS", "--ask-vault-pass": "ASK_VAULT_PASS"}
    config = ConfigManager()
    return [flag for flag, name in names.items() if config.get_config_value(f"DEFAULT_{name}")]


def extra_variables(text: str) -> dict[str, str]:
    """Split `-e 'a=1 b=2'` as Ansible will."""
    from ansible.parsing.splitter import parse_kv

    return dict(parse_kv(text))


def run_as_login_user(action: Any, command: str) -> str:
    return str(action._low_level_execute_command(command, sudoable=False)["stdout"])


def expand_as_login_user(action: Any, path: str) -> str:
    return str(action._remote_expand_user(path, sudoable=False))


def builtin_action(action: Any, name: str, arguments: dict[str, object], environment: dict[str, str]) -> Any:
    """Return one of Ansible's own actions, for the same host as this one."""
    from ansible.plugins.loader import action_loader

    task = action._task.copy()
    task.action, task.args = f"ansible.builtin.{name}", arguments
    task.environment = [*(task.environment or ()), environment]
    context = (action._connection, action._play_context, action._loader, action._templar, action._shared_loader_obj)
    return action_loader.get(task.action, task, *context)


@contextlib.contextmanager
def delegated(action: Any, host: str) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield this action as it would be on another inventory host, and that host's variables.

    `delegate_to` moves a whole task. These are the executor's own steps for a connection, on a copy of it.
    """
    from ansible.executor.process.worker import WorkerProcess
    from ansible.executor.task_executor import TaskExecutor

    executor, task = copy.copy(_on_the_stack(TaskExecutor)), action._task
    manager = executor._variable_manager
    executor._host = manager._inventory.get_host(host)
    variables = manager.get_vars(play=task.get_play(), host=executor._host, task=task)
    templar = action._templar.copy_with_new_env(available_variables=variables)
    # The executor's own context has this host's address, user and passwords by now.
    context = _on_the_stack(WorkerProcess)._play_context
    context = executor._play_context = context.set_task_and_variable_override(task, variables, templar._engine)
    context.post_validate(templar=templar._engine)
    context.remote_addr = context.remote_addr or executor._host.address
    transport = templar.template(variables.get("ansible_connection") or task.connection)
    connection = executor._connection = executor._get_connection(variables, templar._engine, transport)
    executor._set_connection_options(variables, templar._engine)
    other = type(action)(task, connection, context, action._loader, templar, action._shared_loader_obj)
    try:
        yield other, variables
    finally:
        remove_remote_temporaries(other)
        connection.close()


def upload(action: Any, file: Path) -> str:
    """Copy a file as Ansible copies a module, over any connection. Return its path, which lasts for this task."""
    folder = action._connection._shell.tmpdir or action._make_tmp_path()
    path = str(action._transfer_file(str(file), action._connection._shell.join_path(folder, file.name)))
    action._fixup_perms2((folder, path))
    return path


def remove_remote_temporaries(action: Any) -> None:
    action._remove_tmp_path(action._connection._shell.tmpdir)


def ssh_command(connection: Any, may_share: bool = False) -> list[str]:
    """Return the command that Ansible itself reaches the host with, less any compression."""
    executable = connection.get_option("ssh_executable")
    # No public call gives this, and only it knows every option: keys, agent, jump host, host-key checking.
    words = [word.decode(errors="surrogateescape") for word in connection._build_command(executable, "ssh")]
    options = [word for word in words[words.index(executable) + 1 :] if word != "-C"]
    # A shared connection may be compressing. With a password it is the only way in, being open already.
    has_password = connection.get_option("password") or connection._play_context.password
    own = [] if has_password or may_share else ["-o", "ControlPath=none"]
    return [
        executable,
        "-o",
        "Compression=no",
        *own,
        *options,
        connection.get_option("host") or connection.host,
    ]
