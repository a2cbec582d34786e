"""Gets a tool's arguments to its step as a plain agent would pass them.

Validated values cannot be dumped and validated again: a validator would convert them twice, and a
dump loses things. So the step gets what the validator was given, and validates that. An argument
that would not come out of that as the workflow holds it, as when a hook has changed it, goes along
exactly, and takes the validated one's place.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError
from pydantic_ai import (
    ModelResponse,
    ModelRetry,
    RunContext,
    ToolDefinition,
    ToolsetTool,
    UserError,
    WrapperToolset,
)
from pydantic_core import from_json

from perdure import InvalidValue
from perdure.integrations.pydantic_ai import exact
from perdure.integrations.pydantic_ai.outlines import Outline, are_alike, changes, outline_of
from perdure.values.tagged import Json

Raw = str | dict[str, Any]

# In the workflow.


@dataclass
class _Validation:
    """What a call's validator was given, and what it made of that, before any hook had it."""

    validator: object
    raw: Raw
    made: dict[str, Outline] | None = None


# An entry lasts as long as its call does.
_validations: dict[tuple[str | None, int], _Validation] = {}


def _key(run: RunContext[Any]) -> tuple[str | None, int]:
    return run.run_id, id(run._tool_call)


def note_raw(run: RunContext[Any], raw: Raw) -> None:
    """`raw` is the model's arguments or an approver's, after every `before_tool_validate`."""
    call, manager = run._tool_call, run.tool_manager
    if call is not None and manager is not None and manager.tools is not None:
        _validations[_key(run)] = _Validation(manager.tools[call.tool_name].args_validator, raw)
        weakref.finalize(call, _validations.pop, _key(run), None)


def note_validated(run: RunContext[Any], args: dict[str, Any]) -> None:
    if (validation := _validations.get(_key(run))) is not None and validation.made is None:
        validation.made = _outlines(args)


def pack(
    tool: str, args: dict[str, Any], run: RunContext[Any], validator: object
) -> tuple[Json, Json]:
    """What the step is known by, and what else it needs to get `args` from `validator`.

    It is not known by its defaults, since a default may be new, or be made afresh.
    """
    note_validated(run, args)  # the step of an `args_validator` comes before any hook
    validation = _validations.get(_key(run))
    raw: Json = None
    made: dict[str, Outline] = {}
    again: dict[str, Outline] = {}
    if validation is not None and validation.validator is validator:
        raw, made = _dump(validation.raw, f"the input of the tool {tool}"), validation.made or {}
        try:
            again = _outlines(_validate(validator, raw, run.validation_context))
        except (ValidationError, ModelRetry):  # an `on_tool_validate_error` made the arguments
            raw, made = None, {}

    changed, carried = {}, {}
    for name, now in _outlines(args).items():
        what = f"the argument {name!r} of the tool {tool}, which was changed after validation"
        if now != made.get(name):
            carried[name] = _dump(args[name], what)
            changed[name] = changes(made.get(name, {}), now)
        elif now != again.get(name):
            # Such as a default from `uuid4`, which every attempt should share.
            try:
                carried[name] = exact.dump(args[name], what)
            except InvalidValue:
                continue  # such as a client that a validator makes, as it will in the step
    changed |= {name: None for name in made if name not in args}

    call = {"tool": tool, "arguments": raw}
    if _is_the_models(run):  # a call that a tool or a capability makes may have a random id
        call["id"] = run.tool_call_id
    if changed:
        call["changed"] = changed
    return call, carried


def _is_the_models(run: RunContext[Any]) -> bool:
    responses = (each for each in reversed(run.messages) if isinstance(each, ModelResponse))
    calls = (call for response in responses for call in response.tool_calls)
    return any(call.tool_call_id == run.tool_call_id for call in calls)


def _dump(value: object, what: str) -> Json:
    remedy = (
        "It has to reach the tool's step. Give it as plain JSON, in `override_args` "
        "or from `before_tool_validate`, and the step will validate it."
    )
    return exact.dump_or_stop(value, what, remedy)


def _outlines(args: dict[str, Any]) -> dict[str, Outline]:
    return {name: outline_of(value) for name, value in args.items()}


def _validate(validator: Any, stored: Json, context: object) -> dict[str, Any]:
    """As Pydantic AI does. Text is validated as JSON, which a strict field tells from Python."""
    raw = exact.load(stored)
    validate = validator.validate_json if isinstance(raw, str) else validator.validate_python
    args: dict[str, Any] = validate(raw or ("{}" if isinstance(raw, str) else {}), context=context)
    return args


# In the step.


class Packed(dict[str, Any]):
    """What `pack` made. It is empty until `unpack` fills it with the tool's arguments."""

    def __init__(self, call: Json, carried: Json, watchers: Sequence[str] = ()) -> None:
        super().__init__()
        self._watchers = watchers
        self._tool, self._raw = call["tool"], call["arguments"]
        self._changed, self._carried = call.get("changed", {}), carried
        self._unpacked: dict[str, Outline] = {}

    def unpack(self, validator: Any, context: object, *, is_dynamic: bool = False) -> Packed:
        args = {} if self._raw is None else _validate(validator, self._raw, context)
        carried = {name: exact.load(stored) for name, stored in self._carried.items()}
        if is_dynamic:
            carried = {name: carried[name] for name in carried if name in self._changed}
            self._require_watchers_see(args)
            self._require_hooks_saw(args, carried, validator, context)
        self.update({name: args[name] for name in args if name not in self._changed} | carried)
        self._unpacked = _outlines(self)
        return self

    def require_unchanged(self) -> None:
        """After an `args_validator`, whose step has only a copy."""
        if _outlines(self) != self._unpacked:
            raise UserError(
                f"The args_validator of the tool {self._tool} changed the arguments. It runs in a "
                "step of its own, so the tool would not see that. Change them in a pydantic "
                "validator, or in an `after_tool_validate` hook."
            )

    def _parsed(self) -> dict[str, Any]:
        raw = exact.load(self._raw)
        parsed: dict[str, Any] = from_json(raw or "{}") if isinstance(raw, str) else raw
        return parsed

    def _require_watchers_see(self, args: dict[str, Any]) -> None:
        """Watchers get a dynamic tool's arguments unvalidated, so each must stay as it is given."""
        if not self._watchers or self._raw is None:
            return
        for name, given in self._parsed().items():
            if name not in args or not are_alike(given, args[name]):
                raise UserError(
                    f"Validation changes the argument {name!r} of the tool {self._tool}, and "
                    f"{', '.join(self._watchers)} would see it unchanged, since a dynamic "
                    "toolset's arguments are validated only in a step. Put the tool in a "
                    "FunctionToolset, or do that work in the tool's `args_validator` or in a "
                    "wrapper that the toolset's function returns."
                )

    def _require_hooks_saw(
        self, args: dict[str, Any], carried: dict[str, Any], validator: Any, context: object
    ) -> None:
        """Where a hook has changed the arguments, even an added default is a difference."""
        if not self._changed:
            return
        if self._raw is None:
            seen, args = carried, _validate(validator, exact.dump(carried, self._tool), context)
        else:
            seen = self._parsed()
        if seen != args:
            raise UserError(
                f"A hook or a wrapper toolset changed {', '.join(self._changed)} in a call of the "
                f"tool {self._tool}. A dynamic toolset's arguments are validated only in its "
                "step, so the change was made to other values than it is outside a workflow. "
                "Make it in `before_tool_validate`, or put the tool in a FunctionToolset."
            )


class UnpackingToolset(WrapperToolset[Any]):
    """A dynamic toolset as its steps see it: its tools' validators take `Packed` arguments."""

    @property
    def id(self) -> str | None:
        return self.wrapped.id

    async def get_tool_for_tool_def(
        self, tool_def: ToolDefinition, ctx: RunContext[Any]
    ) -> ToolsetTool[Any]:
        tool = await self.wrapped.get_tool_for_tool_def(tool_def, ctx)
        return replace(
            tool,
            args_validator=_Unpacker(tool.args_validator),
            # A `CheckedToolset` runs the step of an `args_validator` for tools that have none.
            args_validator_func=tool.args_validator_func or (lambda run, /, **args: None),
        )


@dataclass
class _Unpacker:
    validator: Any

    def validate_python(self, input: Any, **options: Any) -> Any:
        if not isinstance(input, Packed):
            return self.validator.validate_python(input, **options)
        return input.unpack(self.validator, options.get("context"), is_dynamic=True)

    def validate_json(self, input: str | bytes | bytearray, **options: Any) -> Any:
        return self.validator.validate_json(input, **options)
