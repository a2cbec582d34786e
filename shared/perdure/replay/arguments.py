"""Whether a call has the arguments of a stored step."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from perdure.errors import InvalidArguments
from perdure.model.records import Payload, Step
from perdure.replay import argument_keys as keys
from perdure.replay.commands import Call
from perdure.sdk.app import Definition
from perdure.values import imprints
from perdure.values.tagged import dumps

# Arguments up to this size are stored as they are, and need no digest.
SHORT_ARGS = 200
# Workflows often shorten their id to this many characters.
_SHORT_ID = 8


def digest_of(args: bytes) -> bytes | None:
    """The fingerprint to store beside long arguments, so that matching need not load them."""
    return keys.exact(args) if len(args) > SHORT_ARGS else None


def fingerprint_of(step: Step) -> bytes:
    return step.digest or keys.exact(step.args[1:])


def has_exact_args(step: Step, call: Call) -> bool:
    return fingerprint_of(step) == keys.exact(call.args)


def imprint_of(definition: Definition, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    """Of the arguments that a replay compares. It takes far less time than encoding them."""
    try:
        given = definition.signature.given(args, kwargs)
    except InvalidArguments:
        return ""
    unstable = definition.unstable_args
    return imprints.imprint_of({name: given[name] for name in given if name not in unstable})


def lineage(earlier: str | None, fork: tuple[str, str], original: tuple[str, str]) -> str:
    """For a fork's run input: its id and inbox, then those of each run that it descends from."""
    return json.dumps([fork, *(json.loads(earlier) if earlier else [original])])


class Arguments:
    """Compares arguments by fingerprint, allowing for a fork's new ids and for changed models."""

    def __init__(self, load: Callable[[Payload], bytes], lineage: str | None) -> None:
        self.load = load
        names = [_words(*each) for each in json.loads(lineage or "[]")]
        self._renamings = [list(zip(names[0], older, strict=True)) for older in names[1:]]

    def are_same(self, step: Step, call: Call) -> bool:
        if fingerprint_of(step) in self.prints(call):
            return True
        return not self.identities(step, call.definition).isdisjoint(self.identity(call))

    def identity(self, call: Call) -> list[bytes]:
        """Keys for a call. It has a step's arguments if one is among the step's `identities`."""
        if call.definition is None:
            return self.prints(call)
        return [key for form in self._forms(call) for key in keys.of_call(form, call.definition)]

    def identities(self, step: Step, definition: Definition | None) -> set[bytes]:
        """Keys for a step's arguments: as they were stored, and under the deployed code."""
        if definition is None:
            return {fingerprint_of(step)}
        return keys.of_stored(self.load(step.args), definition)

    def prints(self, call: Call) -> list[bytes]:
        """The call's fingerprints and, in a fork, those it would have with each ancestor's ids."""
        return [key for form in self._forms(call) for key in keys.with_and_without_notes(form)]

    def _forms(self, call: Call) -> list[bytes]:
        forms = {call.args: None}
        for renaming in self._renamings:
            form = call.args
            for new, old in renaming:
                form = form.replace(new, old)
            forms[form] = None
        return list(forms)


def _words(id: str, inbox: str) -> list[bytes]:
    return [dumps(word)[1:-1] for word in (id, id[:_SHORT_ID], inbox)]
