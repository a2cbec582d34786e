import os

import pytest

from tests.behaviour.fixtures import app, broken, client, do, launch, ran, runtime  # noqa: F401

# `make test-scale` runs these.
collect_ignore_glob = [] if os.environ.get("TEST_SCALE") else ["test_*.py"]


@pytest.fixture
def runtime_options():
    return {}
