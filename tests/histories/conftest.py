import pytest

from tests.behaviour.fixtures import app, client, launch, runtime  # noqa: F401


@pytest.fixture
def runtime_options():
    """No container remembers anything, so all that a step is given has been read from its rows."""
    return {"cold": True, "record_calls": True}
