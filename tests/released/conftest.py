from tests.cutover.conftest import host

__all__ = ["host"]
