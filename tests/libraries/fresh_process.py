"""Carries a runtime's workflows on in a new interpreter, as a cold Lambda would."""

import importlib
import json
import subprocess
import sys
from pathlib import Path

from perdure.local import state
from perdure.model.clock import instant, to_datetime
from perdure.testing import LocalRuntime

ROOT = Path(__file__).parents[2]


def carry_on(runtime, function, *args):
    """Call `function(runtime, *args)` in a new process, on a copy of all that `runtime` stores.

    `function` is at the top level of a module whose `app` is the App to run. Its arguments and
    its result travel as JSON. The process inherits the environment, and costs about 2 s of CPU.
    """
    saved = state.capture(runtime.account, runtime.triggers, instant(runtime.now(), "now"))
    order = {
        "module": function.__module__,
        "function": function.__name__,
        "args": args,
        "state": saved.model_dump_json(),
    }
    done = subprocess.run(
        [sys.executable, "-m", __name__],
        input=json.dumps(order),
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def _main():
    order = json.load(sys.stdin)
    module = importlib.import_module(order["module"])
    saved = state.parse(order["state"].encode())
    with LocalRuntime(module.app, start=to_datetime(saved.saved_at)) as runtime:
        state.restore(saved, runtime.account, runtime.triggers, saved.saved_at)
        result = getattr(module, order["function"])(runtime, *order["args"])
    print(f"\n{json.dumps(result)}")


if __name__ == "__main__":
    _main()
