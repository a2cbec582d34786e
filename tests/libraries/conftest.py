"""Tests with the libraries that users bring. One that uses `launch` runs warm, and then cold."""

import pytest

from tests.behaviour.conftest import runtime_options  # noqa: F401
from tests.behaviour.fixtures import app, broken, client, do, launch, outage, ran, runtime  # noqa: F401
from tests.libraries.provider import Provider


@pytest.fixture
def provider(monkeypatch):
    """Its address is also in PROVIDER_URL, for an app that is loaded in a fresh process."""
    with Provider() as provider:
        monkeypatch.setenv("PROVIDER_URL", provider.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield provider
