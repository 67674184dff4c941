import pytest
from hypothesis import settings

from ansible_collections.dflash.deploy.plugins.module_utils._core import payload
from ansible_collections.dflash.deploy.plugins.plugin_utils._controller import libraries

pytest.register_assert_rewrite("tests.support")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")

# Tests call host code directly, and a module would have been sent these.
payload.receive(libraries.payload())


def pytest_collection_modifyitems(items):
    # The longest tests go first, or one worker would still be busy with them long after the other has finished.
    items.sort(key=lambda item: item.path.name != "test_rollout.py")
