"""What every action plugin does around its one call."""

from __future__ import annotations

import abc
import contextlib
from pathlib import Path
from typing import Any

from ansible.plugins.action import ActionBase

from ...module_utils._core.errors import DeployError
from ...module_utils._core.files import Json
from .._controller import journal, progress
from .._transfer import rsync


class Action(ActionBase):
    _supports_check_mode = True
    # In check mode such a step hands its problem to the plan, which lists them all.
    is_staging_step = False

    @abc.abstractmethod
    def work(self, arguments: Json, variables: Json) -> Json: ...

    def run(self, tmp: None = None, task_vars: Json | None = None) -> Json:
        super().run(tmp, task_vars)
        self._variables = task_vars or {}
        progress.tell(self.host, step=self._task.name)
        with journal.noting(self.host, self._task.name) as entry:
            result = self._outcome()
            entry.update({name: result.get(name) for name in ("failed", "phases", "outage_seconds")})
        return result

    def _outcome(self) -> Json:
        try:
            return {"changed": False, **self.work(self._task.args, self._variables)}
        except (DeployError, OSError) as error:
            if self.is_staging_step and self._task.check_mode:
                return {"changed": False, "problem": str(error)}
            return {"failed": True, "msg": f"{self.host}: {error}"}
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)

    @property
    def host(self) -> str:
        return str(self._variables.get("inventory_hostname"))

    def say(self, text: str, color: str | None = None) -> None:
        """Show it at once. A warning would be held back until the task ends."""
        self._display.display(text, color=color)
        progress.tell(self.host, text=text, color=color)

    def following_host(self, settings: Json) -> contextlib.AbstractContextManager[None]:
        """Pass on what a long module is doing, if the command line is there to show it."""
        transport = self._connection.transport
        if not progress.is_wanted() or self._task.check_mode or transport not in ("ssh", "local"):
            return contextlib.nullcontext()
        shell = rsync.ssh_command(self._connection) if transport == "ssh" else ["sh", "-c"]
        return progress.following(self.host, shell, settings)

    def value_of(self, name: str) -> Any:
        return self._templar.template(self._variables.get(name))

    def upload(self, file: Path) -> str:
        """Copy a file as Ansible copies a module, over any connection. Return its path, which lasts for this task."""
        folder = self._connection._shell.tmpdir or self._make_tmp_path()
        path = str(self._transfer_file(str(file), self._connection._shell.join_path(folder, file.name)))
        self._fixup_perms2((folder, path))
        return path

    def call(self, module: str, **arguments: Any) -> Json:
        """Run one of our modules on the host."""
        result: Json = self._execute_module(f"dflash.deploy.{module}", arguments, task_vars=self._variables)
        if result.get("failed"):
            raise DeployError(result.get("msg") or result.get("module_stderr"))
        return result
