from tests.cutover.conftest import host, steps

__all__ = ["host", "steps"]
