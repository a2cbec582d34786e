"""Runs a tool in its step, and brings back to the workflow all that it did to the run."""

from __future__ import annotations

from copy import copy, deepcopy
from typing import Any

from pydantic_ai import RunContext, RunUsage, ToolReturn, UserError
from pydantic_ai.durable_exec import JSON_CODEC, DurableOperation
from pydantic_ai.durable_exec._toolset import (
    _ToolContentResult,
    _ToolReturn,
    _ToolReturnWithRawContent,
)
from pydantic_core import PydanticSerializationError

from perdure.integrations.pydantic_ai import returns
from perdure.integrations.pydantic_ai.transports import run_context_of
from perdure.values.codec import codec_for
from perdure.values.tagged import Json

# A step's result is what the tool returned, so that people can read it, and give one to `resume`.
# Any other outcome, such as a `ModelRetry`, is Pydantic AI's record of it under this key.
_OUTCOME = "pydantic_ai_outcome"
# The rest of its record of a return with no files in it.
_PLAIN = {"kind": "tool_return", "content_file_digests": []}


async def call_tool(operation: DurableOperation[Any, Any, Any], params: Any, deps: Any) -> Json:
    """The step's result. `deps` is the type of the run's dependencies."""
    run = run_context_of(params)
    deps_before, usage_before = _as_text(run, deps), deepcopy(run.usage)
    read, is_one_value = _as_read(await operation.handler(params), params.name)
    outcome: Json = operation.result_codec.dump(read)
    if _as_text(run, deps) != deps_before:
        raise UserError(
            f"The tool {params.name} changed `deps`. A step has only a copy, so the workflow and "
            "later tools would not see that. Return the value, or keep it in a database."
        )
    extra: dict[str, Json] = {"is_one_value": True} if is_one_value else {}
    if run.usage != usage_before:  # the tool ran another agent with `usage=ctx.usage`
        extra["usage"] = JSON_CODEC.dump(RunUsage, run.usage - usage_before)
    result = outcome.get("result")
    is_plain = _PLAIN | outcome == _PLAIN | {"result": result} and not _is_record(result)
    return result if is_plain and not extra else {_OUTCOME: outcome, **extra}


def outcome_of(
    operation: DurableOperation[Any, Any, Any], result: Json, run: RunContext[Any]
) -> Any:
    """In the workflow, Pydantic AI's record of a step's result. It adds the usage to the run's."""
    if not _is_record(result):
        return operation.result_codec.load(_PLAIN | {"result": result})
    if "usage" in result:
        run.usage.incr(JSON_CODEC.load(RunUsage, result["usage"]))
    outcome = operation.result_codec.load(result[_OUTCOME])
    if result.get("is_one_value"):
        return _with_value(outcome, returns.as_one_value(_value_in(outcome)))
    return outcome


def _as_read(outcome: Any, tool: str) -> tuple[Any, bool]:
    """The record with its value as the model reads it, and whether that `is_one_value`."""
    if not isinstance(outcome, _ToolReturn | _ToolContentResult | _ToolReturnWithRawContent):
        return outcome, False
    value = _value_in(outcome)
    try:
        read = returns.as_read(value)
    except PydanticSerializationError as error:
        raise UserError(f"The result of the tool {tool} cannot be stored: {error}") from error
    return _with_value(outcome, read), returns.is_one_value(value, read)


def _is_wrapped(outcome: Any) -> bool:
    """Whether the tool returned a `ToolReturn` around its value."""
    return isinstance(outcome, _ToolReturnWithRawContent) or isinstance(outcome.result, ToolReturn)


def _value_in(outcome: Any) -> Any:
    return outcome.result.return_value if _is_wrapped(outcome) else outcome.result


def _with_value(outcome: Any, value: Any) -> Any:
    if _is_wrapped(outcome):
        outcome.result = copy(outcome.result)  # the tool may keep its own
        outcome.result.return_value = value
    elif isinstance(value, dict) and value.get("kind") == "tool-return":  # but it is only data
        return _ToolContentResult(value, side_effects=outcome.side_effects)
    else:
        outcome.result = value
    return outcome


def _is_record(result: Json) -> bool:
    return isinstance(result, dict) and _OUTCOME in result


def _as_text(run: RunContext[Any], deps: Any) -> str:
    return codec_for(deps).write_part(run.deps, "deps", checked=False)[0]
