"""Which deployment is meant: what the caller names, or else the environment, or the dev server."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from perdure.client import loopback
from perdure.client.transport import Transport
from perdure.errors import InvalidRequest

if TYPE_CHECKING:
    import boto3

DEV_PORT = 8420


@dataclass(frozen=True)
class Stack:
    name: str

    def __str__(self) -> str:
        return f"the stack {self.name}"


@dataclass(frozen=True)
class DevServer:
    url: str

    def __str__(self) -> str:
        return f"the dev server at {self.url}"


def choose(stack: str | None, url: str | None) -> Stack | DevServer:
    """An argument overrides the variables, and `PERDURE_STACK` overrides `PERDURE_URL`."""
    for what, given in (("stack's name", stack), ("url", url)):
        if given is not None and not (isinstance(given, str) and given):
            raise InvalidRequest(f"The {what} must be text that is not empty, not {given!r:.80}.")
    if stack and url:
        raise InvalidRequest("Give a stack's name or a dev server's url, not both.")
    if url:
        return DevServer(url)
    if stack := stack or os.environ.get("PERDURE_STACK"):
        return Stack(stack)
    return DevServer(os.environ.get("PERDURE_URL") or f"http://127.0.0.1:{DEV_PORT}")


def connect(
    place: Stack | DevServer, construct: str | None = None, session: boto3.Session | None = None
) -> Transport:
    if isinstance(place, DevServer):
        if construct is not None or session is not None:
            raise InvalidRequest(
                f"construct= and session= are for a deployed stack, but this client is for "
                f"{place}. Name the stack, or set PERDURE_STACK."
            )
        return loopback.connect(place.url)
    if "://" in place.name:
        raise InvalidRequest(
            f"{place.name!r:.80} is no stack's name. Give a dev server's address as url=, "
            "--url or PERDURE_URL."
        )
    from perdure.client import remote  # boto3 is slow to load, and `perdure --help` needs none

    return remote.connect(place.name, construct, session)
