"""Giving the safetensors library the last word on a file, with an interpreter that has it."""

from collections.abc import Sequence

from .._core.errors import DeployError
from .._host.commands import run

_SCRIPT = """
import sys
try:
    import numpy, safetensors
except ImportError:
    sys.exit(print("absent"))
for path in sys.argv[1:]:
    try:
        safetensors.safe_open(path, framework="numpy")
    except Exception as error:
        sys.exit(print(f"{path}: {error}"))
"""


def confirm_with_library(python: str, paths: Sequence[str]) -> bool:
    """Say whether the library was there to be asked. Raise if it refuses a file."""
    verdict = run([python, "-B", "-c", _SCRIPT, *paths], timeout=300).strip()
    if verdict not in ("", "absent"):
        raise DeployError(f"The safetensors library refuses {verdict}. Download it again.")
    return not verdict
