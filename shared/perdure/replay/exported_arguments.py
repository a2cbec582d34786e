"""Steps' arguments in an exported journal.

They are whole, under `args`, unless they continue an earlier step's. Then `args_from` has the
pieces that make them, so that an agent's export is about as long as its conversation.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from perdure.model import references
from perdure.model.keys import INPUT_NUMBER
from perdure.model.records import Payload, RunInput, Step
from perdure.model.references import Reference
from perdure.replay.arguments import digest_of
from perdure.replay.outcomes import Load
from perdure.values import delta, packing
from perdure.values.tagged import Json, dumps, loads

_REMEMBERED = 32


def exported_form(step: Step, loader: Loader) -> dict[str, Json]:
    reference = references.parse(step.args)
    if reference is None or reference.base is None:
        return {"args": loads(loader.load(step.args), notes=True)}
    link = {
        "base": reference.base,
        "pieces": loads(loader.load(reference.pieces)),
        "checksum": reference.checksum,
        "imprint": reference.imprint,
        "digest": (step.digest or b"").hex(),
    }
    return {"args_from": link}


def stored_form(step: Mapping[str, Any]) -> tuple[Payload, bytes | None]:
    """The `args` and `digest` of an exported step's row."""
    if "args_from" not in step:
        return packing.compress(args := dumps(step["args"])), digest_of(args)
    link = step["args_from"]
    pieces = dumps(link["pieces"])
    sources = delta.copied(delta.decode(pieces))
    reference = Reference(
        run="",
        number=step["number"],
        checksum=link["checksum"],
        results=sorted(number for number in sources if number is not references.BASE),
        base=int(link["base"]),
        root=0,
        objects=0,
        imprint=link["imprint"],
        pieces=packing.compress(pieces),
    )
    return reference.pack(), bytes.fromhex(link["digest"])


class Loader:
    """Loads the values of a journal whose rows are all in memory. `load` reads whole ones."""

    def __init__(self, run_input: RunInput, steps: Mapping[int, Step], load: Load) -> None:
        self._load = lru_cache(_REMEMBERED)(load)  # a result is soon needed again, as an argument
        self._args = {number: step.args for number, step in steps.items()}
        self._results = {number: step.result for number, step in steps.items()}
        self._results[INPUT_NUMBER] = run_input.args
        self._known: dict[str, bytes] = {}

    def load(self, payload: Payload) -> bytes:
        if (reference := references.parse(payload)) is None:
            return self._load(payload)
        if reference.checksum not in self._known:
            chain = references.chain_of(reference, self._args.get, self._known)
            self._known[reference.checksum] = references.rebuild(chain, self._results, self.load)
            if len(self._known) > _REMEMBERED:
                del self._known[next(iter(self._known))]
        return self._known[reference.checksum]
