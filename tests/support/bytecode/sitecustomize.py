"""A test host's Python loads this, so that the zip of sources in each module is not compiled at every call.

A lab host cannot write here. For those, run this file with the folders whose sources are to be compiled beforehand.
"""

import _imp
import contextlib
import hashlib
import marshal
import os
import sys
import zipimport

FOLDER = os.path.join(os.path.dirname(os.path.realpath(__file__)), "__pycache__")
compile_source = zipimport._compile_source


def compile_once(path, source):
    cached = os.path.join(FOLDER, hashlib.sha256(sys.implementation.cache_tag.encode() + source).hexdigest())
    try:
        with open(cached, "rb") as file:
            code = marshal.loads(file.read())
    except OSError:
        code = compile_source(path, source)
        with contextlib.suppress(OSError):
            os.makedirs(FOLDER, exist_ok=True)
            with open(f"{cached}.{os.getpid()}", "wb") as file:
                marshal.dump(code, file)
            os.replace(file.name, cached)
    _imp._fix_co_filename(code, path)
    return code


zipimport._compile_source = compile_once

if __name__ == "__main__":
    from pathlib import Path

    for path in (path for folder in sys.argv[1:] for path in Path(folder).rglob("*.py")):
        compile_once(str(path), path.read_bytes())
