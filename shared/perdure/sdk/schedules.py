"""What `app.schedule` declares. All of it is checked there, so a mistake stops the app loading."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from perdure.errors import DefinitionError
from perdure.model.clock import Duration, span
from perdure.model.keys import HOOK_PREFIX
from perdure.model.options import Options
from perdure.model.policies import check_name
from perdure.model.tags import check_tags
from perdure.sdk import cron
from perdure.sdk.cron import Cron
from perdure.values.signature import Signature

Overlap: TypeAlias = Literal["skip", "allow"]
Arguments: TypeAlias = Mapping[str, Any] | Sequence[Any] | None

# The name starts the id of each run, and is part of a path in the HTTP API.
_LONGEST_NAME = 200
_NOT_IN_NAME = "/?#%"


class Schedule(NamedTuple):
    """The part of a schedule that is in the app's outline."""

    name: str
    workflow: str
    cron: Cron
    overlap: Overlap


class RunTemplate(NamedTuple):
    """What each run starts with. It is not in the outline: synth has placeholders for settings."""

    args: bytes
    options: Options


def declare(name: str, workflow: str, expression: str, timezone: str, overlap: Overlap) -> Schedule:
    check_name(name, "Its name")
    if len(name.encode()) > _LONGEST_NAME or set(name) & set(_NOT_IN_NAME) or not name.strip("."):
        raise DefinitionError(
            f"Its name must fit in a URL's path: at most {_LONGEST_NAME} bytes, not only dots, and "
            f"none of {' '.join(_NOT_IN_NAME)}. Give it another with name=."
        )
    if name.startswith(HOOK_PREFIX):
        raise DefinitionError(f"Names that start with {HOOK_PREFIX!r} are Perdure's own.")
    if overlap not in ("skip", "allow"):
        raise DefinitionError(f'overlap must be "skip" or "allow", not {overlap!r:.80}.')
    return Schedule(name, workflow, cron.checked(expression, timezone), overlap)


def template(
    signature: Signature,
    args: Arguments,
    tags: Mapping[str, str] | None,
    timeout: Duration | None,
    retention: Duration | None,
) -> RunTemplate:
    if isinstance(args, Mapping) and all(isinstance(name, str) for name in args):
        data = signature.encode((), args)
    elif isinstance(args, list | tuple | None):
        data = signature.encode(tuple(args or ()), {})
    else:
        raise DefinitionError(f"args must be a dict by name or a list, not {args!r:.80}.")
    if timeout is not None and not span(timeout, "timeout"):
        raise DefinitionError("timeout must be above 0.")
    if retention is not None:
        span(retention, "retention")
    pairs = None if tags is None else check_tags(tags)
    options = Options.model_construct(tags=pairs, timeout=timeout, retention=retention)
    return RunTemplate(data, options)
