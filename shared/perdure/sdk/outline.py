"""What is known of an app without importing it, which can take seconds of a cold start.

Synth writes the outline into the bundle, for the functions that seldom run the app's code.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass

from perdure.errors import DefinitionError, Unavailable
from perdure.model.policies import Pool
from perdure.sdk.app import App, load_app
from perdure.sdk.schedules import Schedule
from perdure.sdk.tracing import Tracer
from perdure.sdk.views import FunctionInfo

# At the top of the bundle.
OUTLINE_FILE = "perdure_outline.json"


@dataclass(frozen=True)
class Outline:
    """Answers for an `App` about its pools and schedules, and whether a name is `in steps`."""

    reference: str
    pools: dict[str, Pool]
    steps: list[str]
    functions: list[FunctionInfo]
    schedules: dict[str, Schedule]

    @classmethod
    def of(cls, app: App, reference: str) -> Outline:
        return cls(reference, app.pools, list(app.steps), functions_of(app), app.schedules)

    @property
    def tracer(self) -> Tracer | None:
        """The app's, once it has been imported. Until then there can be no spans."""
        module, _, name = self.reference.partition(":")
        app = getattr(sys.modules.get(module), name, None)
        return app.tracer if isinstance(app, App) else None

    def check_pool(self, name: str) -> str:
        return App(self.pools.values()).check_pool(name)

    def load(self) -> App:
        """The app itself. Python imports it only the first time."""
        try:
            return load_app(self.reference)
        except DefinitionError as error:  # the deployment's fault, and not the request's
            raise Unavailable(f"The deployed app does not load. {error}") from error


def functions_of(app: App | Outline) -> list[FunctionInfo]:
    if isinstance(app, Outline):
        return app.functions
    return [
        FunctionInfo(each.name, each.kind, list(each.signature.parameters))
        for each in (*app.workflows.values(), *app.steps.values())
    ]
