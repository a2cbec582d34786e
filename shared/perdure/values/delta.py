"""Writes UTF-8 text as pieces: what is new, and copies of ranges of other texts.

It works on bytes and knows nothing of JSON, so it finds a value wherever the code has put it: in a
message, in a list that has lost its head, or in the middle of a prompt.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeAlias

from perdure.values.tagged import dumps, loads

Key: TypeAlias = int | None  # names a source

SHORTEST_COPY = 64
_PROBE = 32
_SAMPLES = 8
# A search gives up once it has scanned this many times the text, or 16 MB if that is more.
_MOST_SCANS = 200
_LEAST_BUDGET = 16 * 2**20


class Copy(NamedTuple):
    source: Key
    start: int
    length: int


Piece: TypeAlias = str | Copy


class Source(NamedTuple):
    text: bytes
    shortest: int = SHORTEST_COPY  # the least that makes it worth reading


def split(text: bytes, sources: Mapping[Key, Source]) -> list[Piece]:
    """Pieces that `join` makes the text of. They are few, but not always the fewest."""
    pieces: list[Piece] = []
    done = at = 0
    budget = max(_MOST_SCANS * len(text), _LEAST_BUDGET)
    scan = sum(len(source.text) for source in sources.values())
    while at + _PROBE <= len(text) and (budget := budget - scan) >= 0:
        found = (_match(text, done, at, key, source) for key, source in sources.items())
        best = max(filter(None, found), key=lambda match: match[1].length, default=None)
        if best is None:
            # A match is followed backwards too, so longer strides miss only the shorter ones.
            at += max(_PROBE, (at - done) // 4)
        else:
            begin, copy = best
            pieces += [text[done:begin].decode(), copy]
            done = at = begin + copy.length
    return [piece for piece in (*pieces, text[done:].decode()) if piece]


def join(pieces: Iterable[Piece], read: Callable[[Key], bytes]) -> bytes:
    return b"".join(
        piece.encode()
        if isinstance(piece, str)
        else memoryview(read(piece.source))[piece.start : piece.start + piece.length]
        for piece in pieces
    )


def copied(pieces: Iterable[Piece]) -> dict[Key, int]:
    """How many bytes come from each source."""
    totals: dict[Key, int] = {}
    for piece in pieces:
        if isinstance(piece, Copy):
            totals[piece.source] = totals.get(piece.source, 0) + piece.length
    return totals


def likeness(text: bytes, other: bytes) -> int:
    """How many of a few samples of `other` occur in the text."""
    starts = (len(other) * (2 * n + 1) // (2 * _SAMPLES) for n in range(_SAMPLES))
    return sum(other[start : start + SHORTEST_COPY] in text for start in starts)


def encode(pieces: list[Piece]) -> bytes:
    """A JSON list of strings, and of `[source, start, length]`."""
    return dumps(pieces)


def decode(data: bytes) -> list[Piece]:
    return [piece if isinstance(piece, str) else Copy(*piece) for piece in loads(data)]


def _match(text: bytes, done: int, at: int, key: Key, source: Source) -> tuple[int, Copy] | None:
    """Where a copy around `at` would begin in the text, which is settled up to `done`."""
    if (there := source.text.find(text[at : at + _PROBE])) < 0:
        return None
    view = memoryview(source.text)
    ahead = _longest(
        lambda near, far: text.startswith(view[there + near : there + far], at + near),
        min(len(text) - at, len(view) - there),
    )
    behind = _longest(
        lambda near, far: text.startswith(view[there - far : there - near], at - far),
        min(at - done, there),
    )
    begin, end = at - behind, at + ahead
    while begin < end and _is_inside_a_character(text, begin):
        begin += 1
    while begin < end and _is_inside_a_character(text, end):
        end -= 1
    if end - begin < source.shortest:
        return None
    return begin, Copy(key, there + begin - at, end - begin)


def _longest(agrees: Callable[[int, int], bool], most: int) -> int:
    """How far two texts agree, by comparing whole stretches of them."""
    length, step = 0, SHORTEST_COPY
    while step:
        if length + step <= most and agrees(length, length + step):
            length, step = length + step, step * 2
        else:
            step //= 2
    return length


def _is_inside_a_character(text: bytes, at: int) -> bool:
    return at < len(text) and text[at] & 0xC0 == 0x80
