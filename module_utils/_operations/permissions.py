"""Listing what root runs or trusts on a host, and refusing or warning where another user could replace any of it."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
import site
import sys
from collections.abc import Iterator
from pathlib import Path

from .._core.errors import DeployError
from .._core.files import make_folder, nearest_existing
from .._core.layout import Layout
from .._core.settings import Settings
from .._core.trust import Writer, other_writers
from .._host import systemd
from .._host.processes import all_processes
from .._records.instance import Instance
from .._runtime.runtime import Runtime
from .._services.supervised import supervisor_library
from .survey import survey

_ID = "[0-9a-f]" * 12
# Only our own names, since dflash_root may be a disk that holds the operator's files too.
_OURS = (
    *("agent.pyz", "blobs", "calibration", "drafters", "incoming", "instances", "memo", "models", "runtimes"),
    *("staged", "tools", "blobs.lock", "hub.lock", "staged.lock", "calibration/_calibration"),
    f"images/{'[0-9a-f]' * 64}",
    *(f"blobs/{'[0-9a-f]' * 64}", f"drafters/{_ID}", f"drafters/{_ID}/config.json", f"models/{_ID}"),
    *(f"memo/*{_ID}.json", "instances/*/*.json", "instances/*/logs", "instances/*/releases/*.json"),
    *("instances/*/supervisord/*/s*", "tools/supervisor/**/*", "tools/uv-*/bin/uv", "tools/uv-cache", "tools/python"),
)
_PROGRAMS = ("systemctl", "journalctl", "nvidia-smi", "docker", "podman", "sync")
_INTERPRETER = re.compile(r"(ba|da|z)?sh|python[\d.]*|perl")
_MOST_SHOWN = 4

# What root runs, the setting that would avoid it, and the path.
_Trusted = tuple[str, str, Path]


def check_before_deploy(settings: Settings, check_mode: bool) -> str | None:
    """Refuse a first deploy. A host that has been deployed to is no safer for a refusal, so return its warning."""
    layout, server = Layout.at(settings.root), _server_for_root(settings)
    found = _find(settings, server)
    if not found and not check_mode and other_writers(nearest_existing(layout.root)):
        # In a sticky folder, another user could take the name between this check and our first file.
        make_folder(layout.root)
        found = _find(settings, server)
    if found and not _was_deployed_by_root(layout):
        raise DeployError(f"Nothing was written, since another user could become root. {_in_words(found, True)}")
    return _warning(found)


def warning_for(settings: Settings) -> str | None:
    """For a rollback, a removal or a status, none of which may be refused over this."""
    instance, server = Instance.of(settings), None
    with contextlib.suppress(DeployError, OSError):
        # The operator's own server runs as they had it, whoever owns its files.
        current = instance.current()
        if current and not current.adopted and not current.launch.image and current.launch.account.uid == 0:
            server = Runtime.of(current.launch)
    return _warning(_find(settings, server)) if os.path.exists(instance.folder) else None


def _server_for_root(settings: Settings) -> Runtime | None:
    """Return dflash_vllm_command if others could replace it and root would run it. Later steps explain any error."""
    with contextlib.suppress(DeployError):
        runtime = Runtime.named(settings.vllm_command) if settings.vllm_command else None
        if runtime and any(map(other_writers, _files_of(runtime))):
            old = survey(Instance.of(settings), settings).old
            return None if old and old.launch.account.uid else runtime
    return None


def _find(settings: Settings, server: Runtime | None) -> dict[Writer, _Trusted]:
    found: dict[Writer, _Trusted] = {}
    for trusted in _trusted(settings, server) if os.geteuid() == 0 else ():
        for writer in other_writers(trusted[2]):
            found.setdefault(writer, trusted)
    return found


def _trusted(settings: Settings, server: Runtime | None) -> Iterator[_Trusted]:
    root = Layout.at(settings.root).root
    ours = [root, *(path for pattern in _OURS for path in sorted(root.glob(pattern)))]
    for runtime in sorted(root.glob("runtimes/vllm-*")):
        ours += _files_of(Runtime(runtime / "bin/vllm"))
    for path in ours:
        yield f"agent.pyz or the records in {root}", "set dflash_root to a folder that only root can change", path
    python = Path(os.path.realpath(sys.executable))
    libraries = [os.path.dirname(os.__file__), *site.getsitepackages([sys.base_prefix])]
    for path in (python, *(each for folder in libraries for each in _with_startup_files(Path(folder)))):
        yield f"{python}, which runs the agent", "set ansible_python_interpreter to the system's Python", path
    for program in filter(None, map(shutil.which, _PROGRAMS)):
        yield program, "install it where only root can write", Path(program)
    for program, *arguments in settings.own_hooks.values():
        scripts = arguments[:1] if _INTERPRETER.fullmatch(os.path.basename(program)) else []
        for file in filter(None, (shutil.which(program), *filter(os.path.isabs, scripts))):
            yield f"the hook {file}", "name another in dflash_balancer_hooks", Path(file)
    if server:
        for path in _files_of(server):
            yield f"{server.command}, a server that runs as root", "name another in dflash_vllm_command", path


def _files_of(runtime: Runtime) -> list[Path]:
    """An environment has a hundred thousand files, so only those that every start runs are looked at."""
    environment = Path(os.path.realpath(runtime.command)).parent.parent
    folders = sorted(environment.glob("lib*/python*/*-packages")) if (python := runtime.interpreter) else []
    packages = [each for folder in folders for each in (*_with_startup_files(folder), folder / "vllm/__init__.py")]
    return [runtime.command, *([Path(python)] if python else []), *packages]


def _with_startup_files(folder: Path) -> list[Path]:
    return [folder, *sorted(folder.glob("*.pth")), folder / "sitecustomize.py"]


def _was_deployed_by_root(layout: Layout) -> bool:
    """Whoever made the folder first could have put records in it, so only what root alone can make is proof."""
    states = layout.instances.glob("*/state.json")
    if any(state.lstat().st_uid == 0 for state in states):
        return True
    # The records may have been given away since, by chown -R.
    for unit in systemd.UNIT_FOLDER.glob("dflash-*.service"):
        with contextlib.suppress(OSError):
            if systemd.quote(layout.agent) in unit.read_text():
                return True
    for process in all_processes():
        with contextlib.suppress(OSError):
            if str(supervisor_library(layout)) in process.argv() and process.status("Uid")[0] == "0":
                return True
    return False


def _warning(found: dict[Writer, _Trusted]) -> str | None:
    return f"Another user could become root on this host. {_in_words(found, False)}" if found else None


def _in_words(found: dict[Writer, _Trusted], is_first: bool) -> str:
    sentences = []
    for writer, (what, instead, _) in list(found.items())[:_MOST_SHOWN]:
        # Another dflash_root would leave the records behind.
        removal = "" if is_first or "dflash_root" not in instead else "run `dflash-deploy remove` and then "
        sentences.append(
            f"{writer.who[0].upper()}{writer.who[1:]} {writer.how} {writer.path}, and so could replace {what}: "
            f"run `{writer.fix} {shlex.quote(str(writer.path))}`, or {removal}{instead}."
        )
    more = f" There are {len(found) - _MOST_SHOWN} more such paths." if len(found) > _MOST_SHOWN else ""
    return " ".join(sentences) + more
