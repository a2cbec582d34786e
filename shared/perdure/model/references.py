"""A step's arguments, stored as references to what its journal already holds.

They may copy from the run's input, from results that the code had seen, and from the arguments of
one earlier step, their *base*. A base may have a base, so an agent's history is a chain, and each
link stores only what is new. These rules keep them whole:

1. Only a step whose outcome the code has seen is referred to. Nothing but a rewind changes it.
2. A rewind stores arguments whole before it changes or drops anything that they refer to.
3. What is rebuilt must have the checksum of what was given.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Container, Mapping
from typing import NamedTuple

from perdure.errors import InvalidValue
from perdure.model.records import Payload
from perdure.values import delta

_FORM = b"r"
BASE = None  # as the source of a copy. Any other is a step's number, or `INPUT_NUMBER`.


class Reference(NamedTuple):
    """It is stored as `r`, a JSON list of all but `pieces`, a newline, and `pieces`."""

    run: str
    number: int  # of its own step
    checksum: str
    results: list[int]  # the steps whose results it copies from, and perhaps `INPUT_NUMBER`
    base: int | None
    root: int  # the first step of its chain
    objects: int  # in S3, that it takes to rebuild it
    imprint: str  # see `values.imprints`; empty if it has none
    pieces: Payload

    def pack(self) -> Payload:
        return _FORM + json.dumps(self[:-1], separators=(",", ":")).encode() + b"\n" + self.pieces


def parse(payload: Payload | None) -> Reference | None:
    """None for a value that is stored whole."""
    if payload is None or not payload.startswith(_FORM):
        return None
    header, _, pieces = payload[1:].partition(b"\n")
    try:
        return Reference._make([*json.loads(header), pieces])
    except (ValueError, TypeError):
        raise InvalidValue("A stored value is corrupt: its references are unreadable.") from None


def innermost(value: bytes) -> bytes:
    """A reference's `pieces`, which may point to S3. Any other bytes are returned as they are."""
    return value.partition(b"\n")[2] if value.startswith(_FORM + b'["') else value


def checksum_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


class Chain(NamedTuple):
    """What it takes to rebuild some arguments. `links` are oldest first, and end with their own."""

    start: Payload | None  # the arguments that the first link has as its base
    links: list[Reference]

    @property
    def results(self) -> list[int]:
        return [number for link in self.links for number in link.results]


def chain_of(
    reference: Reference, args_of: Callable[[int], Payload | None], known: Container[str]
) -> Chain:
    """Follow the bases back, to arguments that are whole or whose checksum is `known`."""
    links = [reference]
    while (number := links[-1].base) is not None:
        if number >= links[-1].number or (args := args_of(number)) is None:
            raise _broken(reference, f"step {number} is missing")
        if (base := parse(args)) is None or base.checksum in known:
            return Chain(args, links[::-1])
        links.append(base)
    return Chain(None, links[::-1])


def rebuild(
    chain: Chain, results: Mapping[int, Payload | None], load: Callable[[Payload], bytes]
) -> bytes:
    own = chain.links[-1]
    data = b"" if chain.start is None else load(chain.start)
    for link in chain.links:
        sources: dict[delta.Key, bytes] = {BASE: data}
        for number in link.results:
            if (result := results.get(number)) is None:
                raise _broken(own, f"the result of step {number} is missing")
            sources[number] = load(result)
        data = delta.join(delta.decode(load(link.pieces)), sources.__getitem__)
    if checksum_of(data) != own.checksum:
        raise _broken(own, "one of those has changed")
    return data


def _broken(reference: Reference, why: str) -> InvalidValue:
    return InvalidValue(
        f"The arguments of step {reference.number} refer to earlier values of its run, and {why}."
    )
