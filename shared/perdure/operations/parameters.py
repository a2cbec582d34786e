"""The types of the parameters that several operations share, and their opaque cursors."""

from __future__ import annotations

import base64
import hashlib
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, StrictInt

from perdure.errors import InvalidRequest
from perdure.model.policies import MAX_NAME_LENGTH, check_name
from perdure.model.tags import check_tags

DEFAULT_PAGE = 100
MAX_PAGE = 1000

Name = Annotated[
    str,
    Field(min_length=1, max_length=MAX_NAME_LENGTH),
    AfterValidator(lambda text: check_name(text, "It")),
]
Limit = Annotated[StrictInt, Field(ge=1, le=MAX_PAGE)]
TagFilter = Annotated[dict[str, str], AfterValidator(check_tags)]
Order = Literal["asc", "desc"]
StepNumber = Annotated[StrictInt, Field(ge=0)]
StepKey = Annotated[str, Field(pattern=r"^(0|[1-9][0-9]{0,17})$")]  # a number, as a JSON key
StepReference = StepNumber | Name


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
