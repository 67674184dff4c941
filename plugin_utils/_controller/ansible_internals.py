"""Every use of an Ansible interface that is not meant for plugins. The ceiling on ansible-core is for these.

Ansible is imported late: that takes a third of a second, which the commands that run no playbook need not pay.
"""

from pathlib import Path
from typing import Any


def run_folder() -> Path:
    """Ansible makes this folder for one run, with mode 0700, and deletes it even after Ctrl-C."""
    from ansible import constants

    return Path(constants.DEFAULT_LOCAL_TMP)


def only_lists_the_playbook() -> bool:
    from ansible import context

    return any(context.CLIARGS.get(flag) for flag in ("syntax", "listtasks", "listtags"))


def has_config_file() -> bool:
    from ansible.config.manager import find_ini_config_file

    return bool(find_ini_config_file())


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


def upload(action: Any, file: Path) -> str:
    """Copy a file as Ansible copies a module, over any connection. Return its path, which lasts for this task."""
    folder = action._connection._shell.tmpdir or action._make_tmp_path()
    path = str(action._transfer_file(str(file), action._connection._shell.join_path(folder, file.name)))
    action._fixup_perms2((folder, path))
    return path


def remove_remote_temporaries(action: Any) -> None:
    action._remove_tmp_path(action._connection._shell.tmpdir)


def ssh_command(connection: Any) -> list[str]:
    """Return the command that Ansible itself reaches the host with, less any compression."""
    executable = connection.get_option("ssh_executable")
    # No public call gives this, and only it knows every option: keys, agent, jump host, host-key checking.
    words = [word.decode(errors="surrogateescape") for word in connection._build_command(executable, "ssh")]
    options = [word for word in words[words.index(executable) + 1 :] if word != "-C"]
    # A shared connection may be compressing. With a password it is the only way in, being open already.
    has_password = connection.get_option("password") or connection._play_context.password
    own = [] if has_password else ["-o", "ControlPath=none"]
    return [
        executable,
        "-o",
        "Compression=no",
        *own,
        *options,
        connection.get_option("host") or connection.host,
    ]
