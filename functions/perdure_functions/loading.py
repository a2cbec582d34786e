"""The three ways in which a new container gets the app. Each function names its own."""

from __future__ import annotations

import os
from pathlib import Path

from pydantic import TypeAdapter

from perdure.sdk.app import App, load_app
from perdure.sdk.outline import OUTLINE_FILE, Outline
from perdure_functions import secrets


def on_demand(reference: str) -> App | Outline:
    """The app is imported only if a request turns out to need its code."""
    file = Path(__file__).parents[1] / OUTLINE_FILE
    if not file.exists():  # the handlers were packaged without the construct
        return at_once(reference)
    return TypeAdapter(Outline).validate_json(file.read_bytes())


def at_once(reference: str) -> App:
    """Before any message is acted on, so that an app that does not import costs no attempt."""
    return load_app(reference)


def with_secrets(reference: str) -> App:
    """The secrets come first, since an SDK's client reads its key when the module makes it."""
    os.environ.update(secrets.read(os.environ))
    return at_once(reference)
