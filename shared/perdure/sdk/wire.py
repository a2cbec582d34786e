"""Turns a Python caller's arguments into the JSON of a request, refusing early what cannot work."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from perdure.errors import InvalidRequest
from perdure.model.clock import SECOND, Duration, instant, span, to_datetime
from perdure.model.options import Options
from perdure.model.policies import Retry, check_name, check_retry
from perdure.model.tags import Tags, check_tags, merged
from perdure.sdk.app import App, Definition, Function, definition_of, name_of
from perdure.sdk.event import Event
from perdure.values.codec import codec_for
from perdure.values.tagged import MAX_INBOUND_BYTES, check_size, dumps, loads, tag


def known(app: App | None, target: Function | str) -> Definition | None:
    """The definition that the caller has at hand, if any. The deployment has the last word."""
    return definition_of(target) or (app.find(target) if app is not None else None)


def call(
    app: App | None, target: Function | str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    name = name_of(target)
    what = f"The arguments of {name}"
    if (definition := known(app, target)) is None:
        positional, named = _value(list(args), what), _value(kwargs, what)
        return {"workflow": name, "args": positional, "kwargs": named}
    return {
        "workflow": name,
        "bound_args": _within_limit(definition.signature.encode(args, kwargs), what),
    }


def start_options(options: Mapping[str, Any]) -> dict[str, Any]:
    if unknown := options.keys() - Options.model_fields.keys():
        raise TypeError(f"options() does not take {', '.join(sorted(unknown))}.")
    if options.get("start_async") and options.get("create_only"):
        raise InvalidRequest("Give start_async or create_only, not both.")
    convert = {
        "on_complete": lambda value, _: name_of(value),
        "on_complete_states": _states,
        "context": _value,
        "tags": lambda value, _: check_tags(value),
        "run_after": _seconds,
        "timeout": _seconds,
        "retention": _seconds,
        "run_at": moment,
        "retry": _retry,
    }
    return {
        name: convert[name](value, name) if name in convert else value
        for name, value in options.items()
        if value is not None
    }


def on_top(earlier: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """A starter's options, with more. Tags add up, and any other option replaces the earlier."""
    given = start_options(options)
    if "tags" in earlier and "tags" in given:
        given["tags"] = merged(earlier["tags"], given["tags"])
    return {**earlier, **given}


def filters(name: Function | str | None, state: str | None, tags: Tags | None) -> dict[str, Any]:
    checked = None if tags is None else check_tags(tags)
    return {"name": name and name_of(name), "state": state, "tags": checked}


def ids(given: Iterable[str]) -> list[str]:
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise InvalidRequest(f"ids must be a list or the like, not {given!r:.80}.")
    return [check_name(id, "An id") for id in given]


def event(
    id: str | None,
    name: Event[Any] | str | None,
    value: Any,
    error: str | BaseException | None,
    event_id: str | None,
    key: str | None,
    even_if_failed: bool = False,
) -> dict[str, Any]:
    what = "The event's value"
    if isinstance(name, Event) and name.type is not Any and error is None:
        value = _within_limit(codec_for(name.type).encode(value, what), what)
    else:
        value = _value(value, what)
    text = None if error is None else str(error)
    check_size(len(text or ""), MAX_INBOUND_BYTES, "The event's error")
    name = name.name if isinstance(name, Event) else name
    sent = {"id": id, "name": name, "value": value, "error": text, "event_id": event_id, "key": key}
    return sent | _in_use(even_if_failed=even_if_failed)


def choices(
    keep: Iterable[int], rerun: Iterable[int] | str, results: Mapping[int, Any] | None
) -> dict[str, Any]:
    """The operator's choices for a resume."""
    if not isinstance(results, Mapping | None):
        raise InvalidRequest(f"results maps step numbers to values; {results!r:.80} does not.")
    given = results or {}
    is_all_failed = isinstance(rerun, str) and rerun == "failed"
    return _in_use(
        keep=_numbers(keep, "keep"),
        rerun=rerun if is_all_failed else _numbers(rerun, "rerun", ', or "failed"'),
        results={
            str(number): _value(given[number], f"The result for step {number}")
            for number in _numbers(given, "results")
        },
    )


def moment(time: datetime, what: str) -> str:
    return to_datetime(instant(time, what)).isoformat()


def _in_use(**parameters: Any) -> dict[str, Any]:
    """A deployment of an earlier release refuses a parameter that it does not know."""
    return {name: value for name, value in parameters.items() if value}


def _numbers(given: object, what: str, otherwise: str = "") -> list[int]:
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise InvalidRequest(f"{what} is a list of step numbers{otherwise}; not {given!r:.80}.")
    numbers = list(given)
    if wrong := [each for each in numbers if type(each) is not int or each < 0]:
        raise InvalidRequest(f"{what} names steps by their numbers, from 0; not {wrong[0]!r:.80}.")
    return numbers


def _states(given: object, what: str) -> list[Any]:
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise InvalidRequest(f'{what} is a list such as ["failed"], not {given!r:.80}.')
    return [each if isinstance(each, str) else repr(each) for each in given]


def _seconds(duration: Duration, what: str) -> float:
    return span(duration, what) / SECOND


def _retry(retry: Retry | bool, _: str) -> dict[str, Any] | bool:
    if not isinstance(checked := check_retry(retry), Retry):
        return bool(checked)
    ceiling = checked.max_backoff
    return {
        "max_attempts": checked.max_attempts,
        "initial_backoff": _seconds(checked.initial_backoff, "initial_backoff"),
        "base": checked.base,
        "max_backoff": None if ceiling is None else _seconds(ceiling, "max_backoff"),
        **({} if checked.jitter else {"jitter": False}),  # an older deployment has no such field
    }


def _value(value: Any, what: str) -> Any:
    return _within_limit(dumps(tag(value, what)), what)


def _within_limit(data: bytes, what: str) -> Any:
    check_size(len(data), MAX_INBOUND_BYTES, what)
    return loads(data, notes=True)
