"""Runs a tool in its step, and brings back to the workflow all that it did to the run."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

from pydantic_ai import RunContext, RunUsage, UserError
from pydantic_ai.durable_exec import JSON_CODEC, DurableOperation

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
    outcome: Json = operation.result_codec.dump(await operation.handler(params))
    if _as_text(run, deps) != deps_before:
        raise UserError(
            f"The tool {params.name} changed `deps`. A step has only a copy, so the workflow and "
            "later tools would not see that. Return the value, or keep it in a database."
        )
    if run.usage != usage_before:  # the tool ran another agent with `usage=ctx.usage`
        return {_OUTCOME: outcome, "usage": JSON_CODEC.dump(RunUsage, run.usage - usage_before)}
    result = outcome.get("result")
    is_plain = _PLAIN | outcome == _PLAIN | {"result": result} and not _is_record(result)
    return result if is_plain else {_OUTCOME: outcome}


def outcome_of(result: Json, run: RunContext[Any]) -> Json:
    """In the workflow, Pydantic AI's record of a step's result. It adds the usage to the run's."""
    if not _is_record(result):
        return _PLAIN | {"result": result}
    if "usage" in result:
        run.usage.incr(JSON_CODEC.load(RunUsage, result["usage"]))
    return result[_OUTCOME]


def _is_record(result: Json) -> bool:
    return isinstance(result, dict) and _OUTCOME in result


def _as_text(run: RunContext[Any], deps: Any) -> str:
    return codec_for(deps).write_part(run.deps, "deps", checked=False)[0]
