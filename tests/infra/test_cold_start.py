"""In a fresh process, from a real bundle: only a call that needs the app's code imports it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from perdure import App
from perdure.errors import Unavailable
from perdure.sdk.outline import Outline
from perdure_cdk import Perdure

FLOWS = """
from datetime import timedelta
from perdure import App, Pool

app = App(pools=[Pool("llm", 7, rate=(60, timedelta(minutes=1)))])

@app.action(pool="llm")
def draft(topic): ...

app.schedule(draft, "@yearly", timezone="Europe/Paris", args=["news"])
"""


def test_the_sweeper_and_calls_that_run_no_code_leave_the_app_alone(stack, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("flows.py").write_text(FLOWS)
    Perdure(stack, "Shop", app="flows:app")
    [asset] = Path("cdk.out").glob("asset.*.zip")
    shutil.unpack_archive(asset, "task")
    printed = subprocess.check_output(
        [sys.executable, "-P", Path(__file__).with_name("cold_start.py")],
        env={**os.environ, "PYTHONPATH": str(tmp_path / "task")},
    )
    assert json.loads(printed.splitlines()[-1]) == {
        "status": [False, ['a slot in pool "llm"', "a deploy of code that has this step"]],
        "http": [False, 200],
        "reading": [False, [2, 1]],
        "functions": [False, [{"name": "draft", "kind": "action", "parameters": ["topic"]}]],
        "configure": [False, None],
        "sweep": [False, None],
        "pools": [False, [["llm", 3, [60, 60]], ["default", 25, None]]],
        "send_event": [False, None],
        "cancel": [False, None],
        "complete": [False, [True, {"batchItemFailures": []}]],
        "schedules": [False, [["draft", "Europe/Paris", 23]]],
        "cleanup": [False, True],
        "start": [True, "draft"],
    }


def test_an_app_that_does_not_import_is_the_deployments_fault_and_not_the_requests():
    with pytest.raises(Unavailable, match=r"deployed app does not load.*No module named 'absent'"):
        Outline.of(App(), "absent:app").load()
