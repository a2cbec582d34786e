"""The arguments in the first release's journals match what the same calls make today."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from perdure import App
from perdure.model.records import Step
from perdure.replay.arguments import Arguments
from perdure.values.packing import compress, expand
from perdure.values.signature import fingerprint
from tests.format.frozen_calls import VALUES, call_for

STORED = json.loads(Path(__file__).with_name("calls.json").read_text())


@pytest.mark.parametrize("name", VALUES)
def test_a_call_matches_the_step_that_the_release_stored(name):
    function, args, kwargs = call_for(name)
    app = App()
    app.action(function)
    definition = app.find("step")
    signature, arguments = definition.signature, Arguments(expand, None)
    stored, digest = STORED[name]["args"].encode(), bytes.fromhex(STORED[name]["fingerprint"])
    step = Step("run", 0, "id", "action", "step", "completed", compress(stored), 0, digest=digest)

    passed_on = signature.encode(*signature.decode(stored))
    started = signature.from_stored_form(signature.encode(args, kwargs))
    for data in (signature.encode_unchecked(args, kwargs), started, passed_on):
        call = SimpleNamespace(args=data, definition=definition)
        # Starting a run twice with one id goes by the fingerprint.
        assert fingerprint(data) == digest
        assert arguments.are_same(step, call)
        assert arguments.identities(step, definition) & set(arguments.identity(call))

    other = signature.encode(args, kwargs | {"count": 2})
    assert not arguments.are_same(step, SimpleNamespace(args=other, definition=definition))
