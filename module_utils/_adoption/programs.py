"""Finding which program of the operator's supervisord a server is."""

from __future__ import annotations

import configparser
import contextlib
import fnmatch
import glob
import os
import re

from .._core.errors import DeployError
from .._core.payload import render
from .._host.ports import listening_addresses
from .._host.processes import Process, with_descendants
from .._host.supervisor import Control
from .._records.release import Hold, Program
from .launchers import is_supervisord, launchers
from .process_tree import unrelated_processes
from .titles import original_environment

_USUAL_CONFIGS = (
    "supervisord.conf",
    "etc/supervisord.conf",
    "/etc/supervisord.conf",
    "/etc/supervisor/supervisord.conf",
)
_WAY_OUT = "or stop the server yourself and set dflash_replace to nothing"


def program_of(server: Process) -> Program | None:
    """Return None too for a server that someone started in a session that supervisord provides, such as Jupyter's."""
    child = [server, *launchers(server)][-1]
    supervisord = Process.find(child.parent)
    if not supervisord or not is_supervisord(supervisord):
        return None
    env = original_environment(child)
    # As a container's first process it inherits every orphan. Its own programs lead a group in its session.
    if supervisord.pid == 1 and (child.session, child.group) != (supervisord.session, child.pid):
        return None
    url = env.get("SUPERVISOR_SERVER_URL")
    if not url:
        raise DeployError(
            f"The server runs under {supervisord}, which has no control socket. Give its configuration "
            f"[unix_http_server] and [rpcinterface:supervisor] and reload it, {_WAY_OUT}."
        )
    config = _Config(supervisord)
    if url.startswith("unix://"):
        url = "unix://" + os.path.join(supervisord.link("cwd") or "/", url.removeprefix("unix://"))
    control = Control(url, config.login(url))
    try:
        entries = [each for each in control.call("getAllProcessInfo") if each["pid"] == child.pid]
    except DeployError as error:
        raise DeployError(
            f"The server runs under {supervisord}, which cannot be controlled. {error} Set ansible_become: true, "
            f"make `supervisorctl status` work with its configuration, {_WAY_OUT}."
        ) from error
    if not entries:
        return None
    group, name = entries[0]["group"], entries[0]["name"]
    for other in unrelated_processes(server, with_descendants([child])):
        if addresses := listening_addresses(other):
            raise DeployError(
                f"Stopping the supervisord program {name} would also stop {other}, which listens on port "
                f"{addresses[0][1]}. Give that a program of its own, {_WAY_OUT}."
            )
    return Program(name if name == group else f"{group}:{name}", control, supervisord.account(), config.hold(name))


class _Config:
    """As much of supervisord's configuration as can be found and read."""

    def __init__(self, supervisord: Process) -> None:
        self._parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=(";", "#"))
        self._env, self._owner = supervisord.environment(), supervisord.account()
        self._patterns: list[str] = []
        with contextlib.suppress(configparser.Error, ValueError, StopIteration):
            main = next(filter(os.path.isfile, self._candidates(supervisord)))
            self._read(main)
            patterns = self._get("include", "files").split()
            self._patterns = [os.path.normpath(os.path.join(os.path.dirname(main), each)) for each in patterns]
            for pattern in self._patterns:
                for path in sorted(glob.glob(pattern)):
                    self._read(path)

    def _candidates(self, supervisord: Process) -> list[str]:
        argv = supervisord.argv()
        script = next((word for word in argv if "supervisord" in os.path.basename(word)), "")
        prefix = os.path.dirname(os.path.dirname(script))
        named = re.search(r"\0(?:-[ns]*c\0?|--configuration[=\0])([^\0]+)", "\0".join(argv))
        usual = [f"{prefix}/etc/supervisord.conf", f"{prefix}/supervisord.conf", *_USUAL_CONFIGS]
        names = [named[1]] if named else usual
        folders = list(filter(None, (supervisord.link("cwd"), self._env.get("PWD"))))
        return [os.path.join(folder, name) for name in names for folder in folders]

    def _read(self, path: str) -> None:
        self._parser.read(path, encoding="utf-8")
        for section in self._parser.sections():
            for name, value in self._parser.items(section):
                self._parser.set(section, name, value.replace("%(here)s", os.path.dirname(path)))

    def _get(self, section: str, name: str) -> str:
        value = self._parser.get(section, name, fallback="")
        return re.sub(r"%%|%\(ENV_(\w+)\)s", lambda match: self._env.get(match[1], "") if match[1] else "%", value)

    def login(self, url: str) -> str | None:
        for section in ("unix_http_server" if url.startswith("unix:") else "inet_http_server", "supervisorctl"):
            user, password = self._get(section, "username"), self._get(section, "password")
            if user and not password.startswith("{SHA}"):
                return f"{user}:{password}"
        return None

    def hold(self, name: str) -> Hold | None:
        """A file that is read later overrides an earlier one, so the operator's own need not change."""
        section = f"program:{name}"
        command = self._parser.get(section, "command", fallback=None)
        if not command or self._get(section, "numprocs") not in ("", "1"):
            return None
        for pattern in reversed(self._patterns):
            folder, names = os.path.split(pattern)
            file = f"zz-dflash-hold-{name}{os.path.splitext(names)[1]}"
            if fnmatch.fnmatchcase(file, names) and self._owner.may(os.W_OK, folder):
                text = render("hold-program.conf", section=section, command=command.replace("\n", "\n  "))
                return Hold(f"{folder}/{file}", text)
        return None
