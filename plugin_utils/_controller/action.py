"""What every action plugin does around its one call."""

from __future__ import annotations

import abc
from typing import Any

from ansible.plugins.action import ActionBase

from ...module_utils._core.errors import DeployError
from ...module_utils._core.files import Json


class Action(ActionBase):
    _supports_check_mode = True
    # In check mode such a step hands its problem to the plan, which lists them all.
    is_staging_step = False

    @abc.abstractmethod
    def work(self, arguments: Json, variables: Json) -> Json: ...

    def run(self, tmp: None = None, task_vars: Json | None = None) -> Json:
        super().run(tmp, task_vars)
        self._variables = task_vars or {}
        try:
            return {"changed": False, **self.work(self._task.args, self._variables)}
        except (DeployError, OSError) as error:
            if self.is_staging_step and self._task.check_mode:
                return {"changed": False, "problem": str(error)}
            return {"failed": True, "msg": f"{self._variables.get('inventory_hostname')}: {error}"}
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)

    def value_of(self, name: str) -> Any:
        return self._templar.template(self._variables.get(name))

    def call(self, module: str, **arguments: Any) -> Json:
        """Run one of our modules on the host."""
        result: Json = self._execute_module(f"dflash.deploy.{module}", arguments, task_vars=self._variables)
        if result.get("failed"):
            raise DeployError(result.get("msg") or result.get("module_stderr"))
        return result
