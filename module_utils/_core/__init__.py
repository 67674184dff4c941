"""Errors, files and other groundwork. Everything in module_utils uses the standard library alone."""

import sys
import zipimport


class _CompilingOnce(zipimport.zipimporter):
    """Ansible sends a zip of sources. zipimport would compile each twice, the first time only to learn its name."""

    def get_filename(self, fullname: str) -> str:
        stem = f"{self.archive}/{self.prefix}{fullname.rpartition('.')[2]}"
        return f"{stem}/__init__.py" if self.is_package(fullname) else f"{stem}.py"


if __name__.startswith("ansible_collections.") and isinstance(__spec__.loader, zipimport.zipimporter):
    sys.path_hooks.insert(0, _CompilingOnce)
