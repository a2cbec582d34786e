"""The opaque cursors by which a listing goes on where its last page ended."""

from __future__ import annotations

import base64
import hashlib

from perdure.errors import InvalidRequest


def cursor_at(position: str, *listing: object) -> str:
    """A cursor is sealed to its listing, so that one from another is refused, not misread."""
    seal = hashlib.sha256(repr((position, *map(str, listing))).encode()).hexdigest()[:12]
    return base64.urlsafe_b64encode(f"{seal}{position}".encode()).decode().rstrip("=")


def position_of(cursor: str | None, *listing: object) -> str | None:
    if cursor is None:
        return None
    try:
        position = base64.urlsafe_b64decode(f"{cursor:.200}===").decode()[12:]
    except ValueError:
        position = ""
    if not position or cursor_at(position, *listing) != cursor:
        raise InvalidRequest(
            f"The cursor {cursor!r:.80} is not from this listing. Pass the cursor of the page "
            "before, with the same filters and order."
        )
    return position
