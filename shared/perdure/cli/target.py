"""Where a command acts. What is typed beats the environment, and nothing falls back silently."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from perdure.cli import exits, screen
from perdure.client import place
from perdure.client.place import DEV_PORT
from perdure.client.transport import Transport, parse
from perdure.errors import InvalidRequest, Unavailable

if TYPE_CHECKING:
    from perdure.client.client import Client

T = TypeVar("T")

PLACE_OPTIONS = ("stack", "profile", "region", "construct", "url")

Id = Annotated[str, typer.Argument(metavar="ID", help="The workflow's id.")]


def _place(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="Where")


@dataclass
class Target:
    """The options that every command on workflows takes, and the client that they lead to."""

    json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False
    stack: Annotated[str | None, _place("NAME", "A deployed stack. Or set PERDURE_STACK.")] = None
    profile: Annotated[str | None, _place("NAME", "The AWS profile, with --stack.")] = None
    region: Annotated[str | None, _place("NAME", "The AWS region, with --stack.")] = None
    construct: Annotated[str | None, _place("ID", "Which one, if the stack has several.")] = None
    url: Annotated[
        str | None,
        _place("ADDRESS", f"The dev server, if not on port {DEV_PORT}. Or set PERDURE_URL."),
    ] = None

    @cached_property
    def client(self) -> Client:
        # boto3 is slow to load, and --help does not need it.
        from perdure.client.client import Client

        if empty := [name for name, value in self._typed.items() if not value]:
            raise InvalidRequest(f"--{empty[0]} is empty. Is a shell variable unset?")
        if self.stack and self.url:
            raise InvalidRequest("Give --stack or --url, not both.")
        if isinstance(self._where, place.Stack):
            return Client(self._deployment(self._where))
        if for_aws := sorted(self._typed.keys() - {"url"}):
            raise InvalidRequest(f"--{for_aws[0]} is for a deployment. Name it with --stack.")
        return Client.connect(url=self._where.url)

    @property
    def label(self) -> str:
        return str(self._where)

    def command(self, verb: str, *arguments: str, options: str | list[str] = "") -> str:
        """A command to paste, which reaches the same place."""
        typed = [word for name, value in self._typed.items() for word in (f"--{name}", value)]
        flags = [*(options.split() if isinstance(options, str) else options), *typed]
        looks_like_option = any(each.startswith("-") for each in arguments)
        words = [*flags, "--", *arguments] if looks_like_option else [*arguments, *flags]
        return shlex.join(["perdure", verb, *words])

    def show(self, document: Any, view: type[T], for_people: Callable[[T], object]) -> None:
        """Print an operation's answer: as it came with --json, and otherwise for people."""
        if self.json:
            screen.emit(document)
        else:
            for_people(parse(view, document))

    def report(self, document: Any, sentence: str) -> None:
        self.show(document, object, lambda _: screen.say(sentence))

    def suggest(self, purpose: str, verb: str, *arguments: str, options: str = "") -> None:
        if not self.json:
            screen.note(f"{purpose}: ", (self.command(verb, *arguments, options=options), "bold"))

    @property
    def _typed(self) -> dict[str, str]:
        return {name: value for name in PLACE_OPTIONS if (value := vars(self)[name]) is not None}

    @property
    def _where(self) -> place.Stack | place.DevServer:
        return place.choose(self.stack, self.url)

    def _deployment(self, stack: place.Stack) -> Transport:
        import boto3
        from botocore.exceptions import BotoCoreError

        try:
            session = boto3.Session(profile_name=self.profile, region_name=self.region)
        except BotoCoreError as error:
            raise Unavailable(f"Cannot use the AWS settings: {error}.") from None
        with exits.advising(InvalidRequest, "--construct ID chooses among a stack's deployments."):
            return place.connect(stack, self.construct, session)
