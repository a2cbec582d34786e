"""The types of the parameters that several operations share."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, StrictInt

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
