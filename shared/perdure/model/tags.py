"""A run's tags, and the rows that index them.

The tags are on the run's input, which no turn rewrites. Each also has a row under the workflow's
`birth`, written by the transaction that creates the workflow and deleted before its input. Neither
ever changes, so the index cannot disagree with a run, and a reused id never meets old rows.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from perdure.errors import InvalidRequest
from perdure.model.keys import TAG_SCOPE
from perdure.model.records import RunInput, Workflow

Tags: TypeAlias = Mapping[str, str]

MAX_TAGS = 10
MAX_KEY_LENGTH = 128
MAX_VALUE_LENGTH = 256


class TagEntry(NamedTuple):
    """Config table. One tag of one workflow. `slot` is the workflow's `birth`."""

    scope: str
    slot: str
    workflow_id: str


def check_tags(tags: object) -> dict[str, str]:
    """A copy, in the order of its keys."""
    if not isinstance(tags, Mapping):
        raise InvalidRequest(f'tags is a mapping such as {{"customer": "acme"}}, not {tags!r:.80}.')
    if len(tags) > MAX_TAGS:
        raise InvalidRequest(f"There are {len(tags):,} tags; the limit is {MAX_TAGS}.")
    for key, value in tags.items():
        _check_text(key, "A tag's key", MAX_KEY_LENGTH)
        if not key:
            raise InvalidRequest("A tag's key cannot be empty.")
        _check_text(value, f"The value of the tag {key!r}", MAX_VALUE_LENGTH)
    return dict(sorted(tags.items()))


def merged(inherited: Tags, own: Tags) -> dict[str, str]:
    """A child's tags. Where both have a key, its own value stands."""
    if len(both := {**inherited, **check_tags(own)}) > MAX_TAGS:
        raise InvalidRequest(
            f"With the inherited tags ({', '.join(inherited)}) there are {len(both)}; "
            f"the limit is {MAX_TAGS}."
        )
    return both


def to_text(tags: Tags) -> str | None:
    if not tags:
        return None
    return json.dumps(dict(tags), ensure_ascii=False, separators=(",", ":"), sort_keys=True)


def tags_of(run_input: RunInput) -> dict[str, str]:
    return {} if run_input.tags is None else json.loads(run_input.tags)


def has_tags(run_input: RunInput, wanted: Tags) -> bool:
    return wanted.items() <= tags_of(run_input).items()


def scope_of(key: str, value: str, shard: int) -> str:
    """The pair is hashed, so that no text can pass for another pair, or outgrow a key."""
    digest = hashlib.sha256(json.dumps([key, value]).encode()).hexdigest()[:32]
    return f"{TAG_SCOPE}{digest}#{shard}"


def entries(workflow: Workflow, run_input: RunInput) -> list[TagEntry]:
    return [
        TagEntry(scope_of(key, value, run_input.tag_shard), workflow.birth, workflow.id)
        for key, value in tags_of(run_input).items()
    ]


def _check_text(text: object, what: str, longest: int) -> None:
    if not isinstance(text, str):
        raise InvalidRequest(f"{what} must be a string, not {text!r:.80}.")
    if len(text) > longest:
        raise InvalidRequest(f"{what} is {len(text):,} characters long; the limit is {longest}.")
    if any("\ud800" <= character <= "\udfff" for character in text):
        raise InvalidRequest(f"{what} is not valid Unicode: {text!r:.80}.")
