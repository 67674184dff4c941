"""pip's settings, read from its files and variables, since a host may have those and no pip."""

import configparser
import os
import sys
from collections.abc import Mapping

from .._core.errors import DeployError


def read_pip_settings(environ: Mapping[str, str]) -> dict[str, str]:
    """Return what `pip install` would use, by option name."""
    parser = configparser.RawConfigParser(strict=False)
    for path in _files(environ):
        try:
            parser.read(path, encoding="utf-8")
        except (configparser.Error, ValueError):
            # The parser's own message quotes the line, which may hold a password.
            raise DeployError(f"pip's settings in {path} cannot be parsed. Mend that file.") from None
    pairs = [pair for section in ("global", "install") if section in parser for pair in parser.items(section)]
    pairs += [(name[4:], value) for name, value in environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value.strip() for name, value in pairs if value.strip()}


def _files(environ: Mapping[str, str]) -> list[str]:
    """List the files in pip's order: a later one wins."""
    named = environ.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return []
    home = environ.get("HOME") or os.path.expanduser("~")
    shared = [f"{folder}/pip/pip.conf" for folder in (environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]
    own = [
        f"{home}/.pip/pip.conf",
        f"{environ.get('XDG_CONFIG_HOME') or f'{home}/.config'}/pip/pip.conf",
        f"{home}/Library/Application Support/pip/pip.conf",
    ]
    return [*shared, "/etc/pip.conf", *([] if os.path.exists(named) else own), f"{sys.prefix}/pip.conf", named]
