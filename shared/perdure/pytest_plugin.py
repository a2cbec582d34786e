"""The `perdure_runtime` fixture. pytest loads this in every run, so moto waits until it is used."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from perdure.sdk.app import App
    from perdure.testing import LocalRuntime


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("perdure_app", "The App that perdure_runtime runs, as package.module:app.")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "perdure(**options): options for LocalRuntime, such as cold."
    )


@pytest.fixture
def perdure_app(pytestconfig: pytest.Config) -> App:
    """The App that `perdure_runtime` runs. Name it in pytest's settings, or override this."""
    from perdure.sdk.app import load_app

    if not (reference := pytestconfig.getini("perdure_app")):
        pytest.fail(
            "perdure_runtime needs an App. Set `perdure_app = package.module:app` in pytest's "
            "settings, or define a fixture named perdure_app that returns one.",
            pytrace=False,
        )
    return load_app(reference)


@pytest.fixture
def perdure_runtime(perdure_app: App, request: pytest.FixtureRequest) -> Iterator[LocalRuntime]:
    """A running LocalRuntime with nothing stored. `@pytest.mark.perdure(...)` gives its options."""
    from perdure.testing import LocalRuntime

    marks = list(request.node.iter_markers("perdure"))
    if any(mark.args for mark in marks):
        pytest.fail("Give the perdure mark's options by name, as in cold=True.", pytrace=False)
    # The nearest mark comes first, and has the last word.
    options = {name: value for mark in reversed(marks) for name, value in mark.kwargs.items()}
    with LocalRuntime(perdure_app, **options) as runtime:
        yield runtime
