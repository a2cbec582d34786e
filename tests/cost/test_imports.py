"""What importing Perdure loads and changes, each time in a fresh process."""

import pkgutil
import subprocess
import sys

import pytest

import perdure_functions

HELP = """
import contextlib, runpy, sys
sys.argv = ["perdure", "--help"]
with contextlib.suppress(SystemExit):
    runpy.run_module("perdure", run_name="__main__")
"""
# A pause that is over by the end of the import would leave no trace to assert on.
WATCH_THE_COLLECTOR = """
import gc
calls = []
gc.disable = lambda: calls.append("disable")
gc.freeze = lambda: calls.append("freeze")
"""


def printed(*statements):
    command = [sys.executable, "-c", "\n".join(statements)]
    return subprocess.check_output(command, encoding="utf-8", errors="replace")


@pytest.mark.parametrize(
    ("code", "output"), [("import perdure", ""), (HELP, "Usage")], ids=["import", "help"]
)
def test_neither_botocore_nor_the_engine_is_loaded(code, output):
    shown, _, modules = printed(code, "import sys; print('\\n', *sys.modules, end='')").rpartition(
        "\n"
    )
    assert output in shown
    assert {"perdure", "botocore", "perdure.engine"}.intersection(modules.split()) == {"perdure"}


def test_no_import_pauses_or_freezes_the_garbage_collector():
    found = pkgutil.iter_modules(perdure_functions.__path__, "perdure_functions.")
    names = ["perdure", "perdure.cli", "perdure.testing", *(module.name for module in found)]
    assert printed(WATCH_THE_COLLECTOR, f"import {', '.join(names)}", "print(calls)") == "[]\n"
