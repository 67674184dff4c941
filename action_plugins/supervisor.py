from __future__ import annotations

import base64
import io
import zipfile
from pathlib import Path

import supervisor

from ..module_utils._core.files import Json
from ..plugin_utils._controller.action import Action


class ActionModule(Action):
    def work(self, arguments: Json, variables: Json) -> Json:
        """supervisor is pure Python, so the controller's copy serves a host that has no pip and no network."""
        package = Path(supervisor.__file__).parent
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
            for path in (*package.glob("*.py"), *package.glob("medusa/*.py"), package / "version.txt"):
                archive.write(path, path.relative_to(package.parent))
        encoded = base64.b64encode(content.getvalue()).decode()
        return {"changed": self.call("supervisor", settings=arguments["settings"], archive=encoded)["changed"]}
