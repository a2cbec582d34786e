"""Stores what a tool returned as the model reads it, with its aliases and its bytes in base64."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

from pydantic import RootModel
from pydantic_ai import ModelMessage
from pydantic_ai.messages import BaseToolReturnPart, is_multi_modal_content, tool_return_ta

from perdure.integrations.pydantic_ai import exact

# The number of a message, and that of a part in it.
Place = list[int]


def as_read(content: Any) -> Any:
    """The JSON form of `content`, but with its files still files."""
    if is_multi_modal_content(content) or exact.is_plain(content):
        return content
    if not _holds_file(content):
        return tool_return_ta.dump_python(content, mode="json", by_alias=True)
    if isinstance(content, Mapping):
        return {key: as_read(part) for key, part in content.items()}
    return [as_read(part) for part in content]


def is_one_value(content: Any, read: Any) -> bool:
    """Whether `read` would be mistaken for a list of items, or for no result.

    A provider may send a list's items one by one, but a tuple or a set as one array. It sends no
    text for `None`, but `null` for NaN.
    """
    if read is None:
        return content is not None
    if not isinstance(read, list) or isinstance(content, list):
        return False
    return not any(map(is_multi_modal_content, read))


def as_one_value(read: list[Any] | None) -> object:
    return RootModel[None](None) if read is None else tuple(read)


def messages_as_read(messages: Sequence[ModelMessage]) -> tuple[list[ModelMessage], list[Place]]:
    """For returns that came from no step, such as a hook's. With the places of `is_one_value`."""
    found, whole = list(messages), []
    for number, message in enumerate(messages):
        parts: list[Any] = list(message.parts)
        for index, part in enumerate(parts):
            if not isinstance(part, BaseToolReturnPart):
                continue
            if (read := as_read(part.content)) is not part.content:
                parts[index], found[number] = copy(part), copy(message)
                parts[index].content, found[number].parts = read, parts
                if is_one_value(part.content, read):
                    whole.append([number, index])
    return found, whole


def restore_whole(messages: list[ModelMessage], whole: list[Place]) -> None:
    for number, index in whole:
        part: Any = messages[number].parts[index]
        part.content = as_one_value(part.content)


def _holds_file(content: Any) -> bool:
    if isinstance(content, Mapping):
        return any(map(_holds_file, content.values()))
    if isinstance(content, list | tuple):
        return any(map(_holds_file, content))
    return is_multi_modal_content(content)
