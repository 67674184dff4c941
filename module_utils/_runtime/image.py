"""A vLLM in a container image. It answers the same questions as one in an environment."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass, replace
from functools import cached_property

from .._core.errors import DeployError
from .._core.memo import Memo
from .._core.serial import to_json
from .._engines.recognise import is_python
from .._host.accounts import Account
from .._host.commands import CommandError
from .._records.container_run import ContainerRun
from .._records.release import Image, Launch, Release
from .managed import GPU_VERSION
from .runtime import IMPORT_TIMEOUT, LONGEST_SCRIPT, Runtime, python_named_in, version_in

MAKERS_IMAGE = f"vllm/vllm-openai:v{GPU_VERSION}"
_READ_SCRIPT = f'head -c {LONGEST_SCRIPT} "$(command -v "$0")"'
_VERSION_IF_ANY = "if command -v vllm; then exec vllm --version; fi"
_READ_PACKAGE_FILE = """
import importlib.util, pathlib, sys
package, _, name = sys.argv[1].partition("/")
print(pathlib.Path(importlib.util.find_spec(package).origin).with_name(name).read_text())
"""


def runtime_of(release: Release) -> Runtime | ImageRuntime:
    return ImageRuntime(ContainerRun.of(release)) if release.launch.image else Runtime.of(release.launch)


def launch_in(
    image_id: str, image: Image, arguments: list[str], env: dict[str, str], cwd: str, account: Account
) -> Launch:
    return Launch(image_id, ["vllm", "serve", *arguments], env, cwd, account, image=image)


@dataclass(frozen=True)
class ImageRuntime:
    container: ContainerRun

    @cached_property
    def _entry_point(self) -> list[str] | None:
        image = self.container.image.engine.find("image", self.container.launch.program)
        return None if image is None else list(image["Config"].get("Entrypoint") or [])

    @property
    def is_present(self) -> bool:
        return self._entry_point is not None

    @property
    def _command(self) -> list[str] | None:
        """Return None for an entry point that is a wrapper."""
        *command, last = self._entry_point or [""]
        return command if command and last == "serve" else None

    def identity(self) -> list[object]:
        launch = self.container.launch
        return [launch.program, to_json(launch.image), launch.env]

    def version(self, memo: Memo) -> str | None:
        image = self.container.image
        if not self._entry_point:
            raise DeployError(
                f"The image {image.name} has no entry point. Set dflash_vllm_image to one whose entry point is "
                f"`vllm serve`, such as {MAKERS_IMAGE}."
            )

        def ask() -> str | None:
            command = [*self._command, "--version"] if self._command else ["sh", "-c", _VERSION_IF_ANY]
            try:
                return version_in(self.container.run(*command, timeout=IMPORT_TIMEOUT))
            except CommandError as error:
                raise DeployError(
                    f"vLLM does not run in {image.name} as {image.user.name}. Mend that image, or name another in "
                    f"dflash_vllm_image. {error}"
                ) from error

        return memo.recall(["version", *self.identity()], ask)

    @cached_property
    def interpreter(self) -> str | None:
        if self._command is None or is_python(self._command[0]):
            return self._command[0] if self._command else None
        with contextlib.suppress(CommandError):
            python = python_named_in(replace(self.container, gpus=[]).run("sh", "-c", _READ_SCRIPT, self._command[0]))
            # A relocatable environment's script looks beside itself.
            return os.path.join(os.path.dirname(self._command[0]), "python") if python and "$(" in python else python
        return None

    def with_env(self, env: dict[str, str]) -> ContainerRun:
        return replace(self.container, launch=replace(self.container.launch, env={**self.container.launch.env, **env}))

    def run_python(self, script: str, *arguments: str, env: dict[str, str], timeout: float) -> str:
        if self.interpreter is None:
            raise CommandError(f"The entry point of {self.container.image.name} is not the script that pip installs.")
        return self.with_env(env).run(self.interpreter, "-c", script, *arguments, timeout=timeout)

    def package_file(self, name: str) -> str:
        with contextlib.suppress(CommandError):
            return self.run_python(_READ_PACKAGE_FILE, name, env={}, timeout=IMPORT_TIMEOUT)
        return ""
