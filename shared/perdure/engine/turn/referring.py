"""Chooses how a new step's arguments are stored: whole, or as references to its journal.

References must save enough, and must be cheap for a worker that has none of the journal. A chain
that would take too much reading ends, and the next arguments start another. The more they have
grown, the longer a chain may be, so a growing history is stored only a few times over.
"""

from __future__ import annotations

from typing import NamedTuple

from perdure.engine.turn.changes import Changes
from perdure.model import references
from perdure.model.records import Payload
from perdure.model.references import BASE, Reference
from perdure.replay.commands import Call
from perdure.replay.recent import SHORTEST_REFERRING, Recent, Value
from perdure.store.calling import PayloadMissing
from perdure.store.payloads import is_pointer
from perdure.values import delta
from perdure.values.delta import Piece, Source

# What a cold worker may have to read: the rows that a chain spans, and objects in S3.
MOST_ROWS = 4096
MOST_OBJECTS = 64
_LEAST_ROWS = 32
_BYTES_FOR_A_ROW = 128
# A copy from S3 must be at least this long, and this share of the object.
_SHORTEST_FROM_S3 = 4096
_SHARE_OF_OBJECT = 16
_WORTH_A_BASE = 128  # bytes saved


class _Base(NamedTuple):
    number: int
    root: int
    objects: int
    value: Value


def pack(changes: Changes, call: Call) -> Payload:
    """The `args` of the call's new row."""
    args, recent = call.args, changes.run.execution.recent
    if len(args) < SHORTEST_REFERRING:
        return changes.pack(args)
    results = recent.input | recent.results
    pieces, base = _split(changes, call, results)
    copied = delta.copied(pieces)
    if sum(copied.values()) < max(SHORTEST_REFERRING // 2, len(args) // 4):
        return changes.pack(args)
    numbers = sorted(number for number in copied if number is not BASE)
    packed = changes.pack(delta.encode(pieces))
    objects = sum(map(is_pointer, [packed, *(results[number].stored for number in numbers)]))
    reference = Reference(
        changes.run.workflow.run,
        call.number,
        references.checksum_of(args),
        numbers,
        base=None if base is None else base.number,
        root=call.number if base is None else base.root,
        objects=objects if base is None else objects + base.objects,
        imprint="" if base is None else call.imprint,
        pieces=packed,
    )
    changes.engine.payloads.referred.remember(reference.checksum, args)
    return reference.pack()


def _split(
    changes: Changes, call: Call, results: dict[int, Value]
) -> tuple[list[Piece], _Base | None]:
    """Without a base if that does about as well, since a base takes more reading."""
    args = call.args
    sources: dict[delta.Key, Source] = {
        number: source
        for number, value in results.items()
        if (source := _source(value)).shortest <= len(args)
    }
    alone = delta.split(args, sources)
    if (base := _likeliest_base(changes.run.execution.recent, call)) is None:
        return alone, None
    try:
        stored = _as_stored(changes, base.value)
    except PayloadMissing:  # a replay does not need it, so the run can go on without
        return alone, None
    chained = delta.split(args, {BASE: Source(stored), **sources})
    is_continued = 2 * delta.copied(chained).get(BASE, 0) >= len(stored)
    if is_continued and _size(chained) + _WORTH_A_BASE <= _size(alone):
        return chained, base
    return alone, None


def _source(result: Value) -> Source:
    if is_pointer(result.stored):
        return Source(result.data, max(_SHORTEST_FROM_S3, len(result.data) // _SHARE_OF_OBJECT))
    return Source(result.data)


def _likeliest_base(recent: Recent, call: Call) -> _Base | None:
    """Of the earlier arguments that are most like the call's, the latest."""
    rows = min(_LEAST_ROWS + len(call.args) // _BYTES_FOR_A_ROW, MOST_ROWS)
    best, most = None, 1
    for number, value in recent.arguments.items():
        if (reference := references.parse(value.stored)) is None:
            base = _Base(number, number, is_pointer(value.stored), value)
        else:
            base = _Base(number, reference.root, reference.objects, value)
        is_near = call.number - base.root <= rows and base.objects < MOST_OBJECTS
        if not is_near or len(value.data) > 2 * len(call.args):
            continue
        if (likeness := delta.likeness(call.args, value.data)) >= most:
            best, most = base, likeness
    return best


def _as_stored(changes: Changes, arguments: Value) -> bytes:
    """Today's code may encode them otherwise: with unstable arguments, or in a fork."""
    reference = references.parse(arguments.stored)
    if reference is not None and reference.checksum == references.checksum_of(arguments.data):
        return arguments.data
    return changes.engine.payloads.load(arguments.stored)


def _size(pieces: list[Piece]) -> int:
    """About what they take as JSON."""
    return sum(len(piece) if isinstance(piece, str) else 20 for piece in pieces)
