"""A local host's Python loads this, so that the zip of sources in each module is not compiled at every call."""

import _imp
import hashlib
import marshal
import os
import sys
import zipimport

FOLDER = os.path.join(os.path.dirname(__file__), "__pycache__")
compile_source = zipimport._compile_source


def compile_once(path, source):
    cached = os.path.join(FOLDER, hashlib.sha256(sys.version.encode() + source).hexdigest())
    try:
        with open(cached, "rb") as file:
            code = marshal.loads(file.read())
    except FileNotFoundError:
        code = compile_source(path, source)
        os.makedirs(FOLDER, exist_ok=True)
        with open(f"{cached}.{os.getpid()}", "wb") as file:
            marshal.dump(code, file)
        os.replace(file.name, cached)
    _imp._fix_co_filename(code, path)
    return code


zipimport._compile_source = compile_once
