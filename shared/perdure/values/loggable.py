"""Any value as something that a line of JSON can hold. A log is never a reason to fail."""

from __future__ import annotations

import math

_DEEPEST = 30


def text_of(value: object) -> str:
    try:
        return str(value)
    except Exception:
        return f"<unprintable {type(value).__name__}>"


def loggable(value: object, within: tuple[int, ...] = ()) -> object:
    """What JSON has no form for becomes text. `within` is the ids of the enclosing containers."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, int) and value.bit_length() < 1024:
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if not isinstance(value, dict | list | tuple):
        return text_of(value)
    if id(value) in within or len(within) >= _DEEPEST:
        return "..."
    within = (*within, id(value))
    if isinstance(value, dict):
        return {text_of(key): loggable(each, within) for key, each in value.items()}
    return [loggable(each, within) for each in value]
