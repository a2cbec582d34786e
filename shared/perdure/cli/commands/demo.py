"""The demo: the support example fails in an outage and is resumed. Each count is measured."""

from __future__ import annotations

import importlib.util
import sys
from pathlib import Path
from types import ModuleType

from perdure.cli import display, files, screen, wording
from perdure.errors import InvalidRequest, WorkflowFailed
from perdure.testing import LocalRuntime
from perdure.values.tagged import MAX_INBOUND_BYTES

# A wheel carries the example inside the package. A checkout has it at its root.
_PACKAGED = Path(__file__).parents[1] / "example"
_EXAMPLES = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[4] / "examples"


def tell(file: str | None) -> None:
    path = str(_EXAMPLES / "ticket.txt") if file is None else file
    if not (message := files.read_text(path, MAX_INBOUND_BYTES).strip()):
        raise InvalidRequest(f"{files.describe(path)} is empty. Write a customer's message in it.")
    example = _load_example()
    with LocalRuntime(example.app) as runtime:
        client, world = runtime.client, example.world
        example.Thread.create_table(billing_mode="PAY_PER_REQUEST")
        world.mail_is_down = True
        handle = client.options(id="ticket-1").start(example.support, "customer-1", message)

        screen.say("Perdure's real handlers, on a mocked AWS account with a virtual clock.")
        screen.say("The model call is a stand-in, and needs no key.")
        _heading("1. A customer writes while the mail service is down")
        screen.say(wording.value(message, 300))
        screen.say()
        try:
            handle.result()
        except WorkflowFailed as failure:
            display.steps(client.list_steps(handle.id))
            screen.say()
            screen.say((str(failure), "red"))
        before = world.runs.copy()

        _heading(f'2. The outage ends: client.resume("{handle.id}")')
        world.mail_is_down = False
        names = {step.number: step.name for step in client.list_steps(handle.id)}
        display.plan(client.resume(handle.id), names)
        reply = handle.result()
        screen.say()
        display.steps(client.list_steps(handle.id))
        screen.say()
        screen.say(f"Workflow {handle.id} ", display.state(handle.status().state), f": {reply}")

        _heading("3. How many times each step really ran")
        screen.table(
            ["Step", "Before the resume", "After it", "In all"],
            (
                [name, str(before[name]), str(total - before[name]), str(total)]
                for name, total in world.runs.items()
            ),
        )
        screen.say()
        screen.say(f"Threads in the table: {example.Thread.count()}")


def _heading(text: str) -> None:
    screen.say()
    screen.say((text, "bold underline"))
    screen.say()


def _load_example() -> ModuleType:
    spec = importlib.util.spec_from_file_location("support_example", _EXAMPLES / "support.py")
    assert spec is not None and spec.loader is not None
    # Dataclasses and annotations are resolved through sys.modules.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
