"""pydantic's `ValidationError`, which keeps its state in native code and cannot be allocated."""

from __future__ import annotations

import contextlib
from typing import Any

from pydantic_core import PydanticCustomError, ValidationError

from perdure.values.exceptions.credentials import REDACTED, Redactor, is_secret_field
from perdure.values.exceptions.stand_ins import NotStored, left_out


def state_of(error: ValidationError, message: str) -> dict[str, Any]:
    """Its `title` and `errors`. An input that the model hides in its errors is left out."""
    hidden = "input_value=" not in message
    errors: list[Any] = error.errors(include_url=False)
    for each in errors:
        if hidden:
            each["input"] = NotStored(left_out("input", "the model hides it in errors"))
        elif _is_secret(each):
            each["input"] = REDACTED
    return {"title": error.title, "errors": errors}


def secrets_in(error: ValidationError, redactor: Redactor) -> list[str]:
    """How the message shows each input that holds a credential. pydantic cuts long ones short."""
    lines = [line for line in str(error).splitlines() if "input_value=" in line]
    return [
        line.partition("input_value=")[2].rpartition(", input_type=")[0]
        for line, each in zip(lines, error.errors(include_url=False), strict=False)
        if _is_secret(each) or redactor.text(whole := repr(each["input"])) != whole
    ]


def _is_secret(line: Any) -> bool:
    name, given = str(line["loc"][-1]) if line["loc"] else "", line["input"]
    return isinstance(given, str | bytes) and is_secret_field(name, given)


def build(kind: type[ValidationError], state: dict[str, Any], message: str) -> ValidationError:
    errors, hidden = state["errors"], "input_value=" not in message
    # Some messages differ for JSON: "a valid array" there, "a valid list" in Python.
    mode: Any = max(("python", "json"), key=lambda mode: sum(_is_known(e, mode) for e in errors))
    lines = [each if _is_known(each, mode) else _custom(each) for each in errors]
    return kind.from_exception_data(state["title"], lines, mode, hidden)


def _is_known(line: Any, mode: Any) -> bool:
    """Whether pydantic makes the stored message from the error's type and context."""
    with contextlib.suppress(Exception):
        error = ValidationError.from_exception_data("", [line], mode)
        return bool(error.errors()[0]["msg"] == line["msg"])
    return False


def _custom(line: Any) -> Any:
    return line | {"type": PydanticCustomError(line["type"], line["msg"], line.get("ctx"))}
