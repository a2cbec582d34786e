"""CPU for a new container of an app with real SDKs, with and without importing the app."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.processes import answer
from perdure_cdk import manifest
from perdure_cdk.sources import Sources

_APP = "import anthropic, numpy, openai\nfrom perdure import App\napp = App()\n"
_ROUNDS = 3
_TIMER = """
import sys, time
import perdure_functions.invoke
from perdure_functions import loading
getattr(loading, sys.argv[1])("flows:app")
print(time.process_time())
"""
_WAYS = {"From the outline": "on_demand", "Importing the app": "at_once"}


def cold_starts() -> Iterator[Figure]:
    """The invoke function, for an app that imports openai, anthropic and numpy. The best of 3."""
    with tempfile.TemporaryDirectory() as folder:
        (code := Path(folder, "code")).mkdir()
        Path(folder, "flows.py").write_text(_APP)
        with chdir(folder):
            app = Sources("flows:app").copy(code, smoke_test=False)
        if isinstance(problem := manifest.read(app, "3.13", code, None, {}), str):
            raise RuntimeError(problem)
        environment = {**os.environ, "PYTHONPATH": str(code), "PYTHONDONTWRITEBYTECODE": ""}
        for label, way in _WAYS.items():
            times = [
                answer(sys.executable, "-c", _TIMER, way, environment=environment)
                for _ in range(1 + _ROUNDS)  # the first compiles
            ]
            yield Figure(label, min(times[1:]), "{:.2f} s")
