"""Reading a wrapper script, to tell whether it would start its server again. Nothing in it is evaluated."""

from __future__ import annotations

import contextlib
import os
import re

from .._host.impersonation import as_user
from .._host.processes import Process, linked_path
from .process_tree import Script

_LONGEST = 1 << 18
_PREFIXES = re.compile(r"""(\s*((do|then|else|elif|if|while|until|!|\{)(?=\s|$)|\w+=("[^"]*"?|'[^']*'?|\S*)))*""")
# A loop of these alone parses arguments, waits for a port or keeps a container alive.
_HARMLESS = re.compile(
    r"|[:\[\]}\"']+|true|false|test|sleep|wait|echo|printf|read|shift|getopts|export|local|break|continue|exit"
    r"|for|done|fi|case|esac|curl|wget|nc|grep|kill|date|seq|[-*\d].*"
)
_RUNS_ITSELF = re.compile(r"""\bexec\s+(\S*sh\s+)?["']?\$\{?(0|BASH_SOURCE)""")


def loops_in(text: str) -> set[str]:
    """Return the keyword of each loop that runs something. A script that executes itself counts as `while`."""
    text = re.sub(r"(?m)(^|\s)#.*", "", text).replace("\\\n", " ")
    found = {"while"} if _RUNS_ITSELF.search(text) else set()
    enclosing: list[str] = []
    for command in re.split(r"[;&|\n()]+", text):
        if opening := re.match(r"\s*(?:(?:do|then|else|\{)\s+)*(while|until|for)\b", command):
            enclosing.append(opening[1])
        name = "".join(_PREFIXES.sub("", command, count=1).split()[:1])
        if name == "done":
            del enclosing[-1:]
        elif not _HARMLESS.fullmatch(name):
            found.update(enclosing)
    return found


def path_of(process: Process, script: Script) -> str:
    """Return where the script was. Its name may be relative to a folder that it has since left."""
    for target in map(linked_path, process.open_files().values()):
        if os.path.basename(target) == os.path.basename(script.word):
            return target
    folders = filter(None, (process.link("cwd"), process.environment().get("PWD")))
    paths = [os.path.join(folder, script.word) for folder in folders] or [script.word]
    return as_user(process.account(), lambda: next(filter(os.path.isfile, paths), paths[0]))


def text_of(process: Process, script: Script) -> str | None:
    if script.inline:
        return script.word
    path = path_of(process, script)
    # A shell that still has the file open runs that one, whatever has taken its name.
    held = [number for number, target in process.open_files().items() if linked_path(target) == path]
    text = _read(f"{process.folder}/fd/{held[0]}") if held else None
    return text or as_user(process.account(), lambda: _read(path))


def _read(path: str) -> str | None:
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, errors="replace") as file:
                text = file.read(_LONGEST)
            return None if "\0" in text else text
    return None
