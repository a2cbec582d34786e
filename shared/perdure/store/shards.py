"""Which partition of each index a row is in. Sharding keeps any one partition from being hot."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from typing import Any

from perdure.model.keys import HOOK_PREFIX
from perdure.model.records import DELETING, DRAFT, State

# The partition of the due index that holds blocked workflows, which wait for a deploy, not a time.
BLOCKED_SHARD = "blocked"
# Listed in the state index, in place of a state: runs of on_complete that need attention.
HOOK_TROUBLE = "on_complete"


def partition(label: str, shard: int) -> str:
    return f"{label}#{shard}"


def shard_of(key: str, shards: int) -> int:
    """Readers read every shard, so the number of shards can be raised at any time."""
    return zlib.crc32(key.encode()) % shards


def due_keys(shard: int, fields: Mapping[str, Any]) -> dict[str, str | None]:
    """The key of the due index that follows from writing `fields`."""
    if "due_at" not in fields:
        return {}
    due = fields["due_at"]
    return {"due_shard": None if due is None else BLOCKED_SHARD if due < 0 else str(shard)}


def listing_keys(shard: int, id: str, fields: Mapping[str, Any]) -> dict[str, str | None]:
    """The same for the three indexes that list workflows."""
    if (state := fields.get("state")) is None:
        return {}
    if state in (DRAFT, DELETING):
        return dict.fromkeys(("age_shard", "name_shard", "state_shard"))
    if id.startswith(HOOK_PREFIX):
        troubled = state in (State.FAILED, State.BLOCKED)
        return {"state_shard": partition(HOOK_TROUBLE, shard) if troubled else None}
    keys: dict[str, str | None] = {"state_shard": partition(state, shard)}
    if "name" in fields:
        keys.update(age_shard=str(shard), name_shard=partition(fields["name"], shard))
    return keys
