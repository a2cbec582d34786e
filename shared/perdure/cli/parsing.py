"""Turns what is typed into values. A word has one meaning, and its type is never guessed."""

from __future__ import annotations

import json
import re
from datetime import UTC, datetime, timedelta
from typing import Any

from perdure.cli import files, wording
from perdure.errors import InvalidRequest, InvalidValue
from perdure.model.tags import check_tags
from perdure.values.tagged import MAX_INBOUND_BYTES, loads

_ARGUMENT = re.compile(r"(\w+)(:=|=|@)(.*)", re.DOTALL)
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{1,9})?"
_SPAN = re.compile(rf"({_NUMBER})([{''.join(wording.UNITS)}])")
_STEPS = re.compile(r"([0-9]{1,6})(?:-([0-9]{1,6}))?")
_LONGEST = timedelta(days=365_000)


def value(word: str, what: str) -> Any:
    """JSON itself, `@file` for a file of it, or `-` for standard input."""
    if word != files.STDIN and not word.startswith("@"):
        return _json(word, what)
    return document(word.removeprefix("@"), MAX_INBOUND_BYTES)


def document(path: str, limit: int) -> Any:
    return _json(files.read_text(path, limit), files.describe(path))


def arguments(words: list[str]) -> dict[str, Any]:
    """The `args` and `kwargs` of a start. A later word overrides an earlier one."""
    positional: list[Any] = []
    named: dict[str, Any] = {}
    for word in words:
        if found := _ARGUMENT.fullmatch(word):
            named[found[1]] = _argument(*found.groups())
        elif word == files.STDIN or word.lstrip().startswith(("@", "{", "[")):
            given = value(word, "The arguments")
            if isinstance(given, dict):
                named |= given
            elif isinstance(given, list):
                positional += given
            else:
                raise InvalidRequest(
                    f"The arguments must be a JSON object or list, not {wording.value(given, 80)}."
                )
        else:
            raise InvalidRequest(
                f"{word!r:.80} does not say which parameter it is for. Write name=text, "
                "name:=JSON, name@text-file or @json-file."
            )
    return {"args": positional, "kwargs": named} if positional else {"args": named}


def tags(words: list[str] | None) -> dict[str, str] | None:
    """Each word is key=value, or a JSON object for a key that holds "="."""
    found: dict[str, str] = {}
    for word in words or ():
        key, is_pair, text = word.partition("=")
        if word.startswith("{"):
            given = check_tags(_json(word, "--tag"))
        elif is_pair:
            given = {key: text}
        else:
            raise InvalidRequest(f"--tag takes key=value, as in customer=acme; not {word!r:.80}.")
        if repeated := given.keys() & found.keys():
            raise InvalidRequest(f"--tag has {min(repeated)!r:.80} twice. A key has one value.")
        found |= given
    return check_tags(found) if words else None


def seconds(text: str | None, option: str) -> float | None:
    if text is None:
        return None
    if (span := _span(f"{text}s" if re.fullmatch(_NUMBER, text) else text)) is None:
        raise InvalidRequest(
            f"{option} takes a duration such as 90s, 15m, 1h30m or 7d, of at most 1,000 years; "
            f"not {text!r:.80}."
        )
    return span.total_seconds()


def time(text: str, option: str, *, or_age: bool = False) -> datetime:
    """ISO 8601, in UTC unless it has an offset."""
    if or_age and (age := _span(text)) is not None:
        return datetime.now(UTC) - age
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        ages = ", or an age such as 7d" if or_age else ""
        raise InvalidRequest(
            f"{option} takes a time such as 2030-01-31 or 2030-01-31T09:00+01:00{ages}; "
            f"not {text!r:.80}."
        ) from None
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)


def step(text: str | None) -> int | str | None:
    return int(text) if text is not None and re.fullmatch(r"-?[0-9]{1,18}", text) else text


def step_numbers(words: list[str], option: str) -> list[int]:
    """Each word is numbers and ranges, as a plan shows them: 0-3,7."""
    numbers: set[int] = set()
    for part in (part.strip() for word in words for part in word.split(",")):
        found = _STEPS.fullmatch(part)
        if found is None or not (span := range(int(found[1]), int(found[2] or found[1]) + 1)):
            raise InvalidRequest(
                f"{option} takes step numbers, such as 2 or 0-3,7; not {part!r:.80}."
            )
        numbers.update(span)
    return sorted(numbers)


def _argument(name: str, operator: str, rest: str) -> Any:
    if operator == "=":
        return rest
    if operator == "@":
        return files.read_text(rest, MAX_INBOUND_BYTES)
    return value(rest, f"The value of {name}")


def _span(text: str) -> timedelta | None:
    if not text or _SPAN.sub("", text):
        return None
    total = sum(float(number) * wording.UNITS[unit] for number, unit in _SPAN.findall(text))
    return timedelta(seconds=total) if total <= _LONGEST.total_seconds() else None


def _json(text: str, what: str) -> Any:
    if not text.strip():
        raise InvalidRequest(f"{what} is empty, where JSON is expected.")
    try:
        parsed = loads(text)
        json.loads(text, object_pairs_hook=_refuse_repeats, parse_int=str)
    except InvalidValue as error:
        raise InvalidValue(f"{what}: {error}") from None
    return parsed


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> None:
    """Parsers keep the last of a repeated key, which would lose the other without a word."""
    seen = set()
    for key, _ in pairs:
        if key in seen:
            raise InvalidValue(f"The key {key!r:.80} is in one object twice.")
        seen.add(key)
