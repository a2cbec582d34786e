"""The `RunContext` that a step gets, and the description of Perdure that Pydantic AI goes by."""

from __future__ import annotations

from typing import Any

from opentelemetry import trace
from pydantic_ai import RunContext, UserError
from pydantic_ai.durable_exec import JSON_CODEC, DurabilityEngineSpec, DurableRunContext

SPEC = DurabilityEngineSpec(
    engine_name="Perdure",
    durable_unit_noun="step",
    durable_container_noun="workflow",
    codec=JSON_CODEC,
    serialization_failure=lambda error: UserError(f"A step's result cannot be stored: {error}"),
    # A step may run in another container, so each opens its toolset for itself.
    toolset_lifecycles={
        "function": "enter-outside-durable",
        "mcp": "enter-outside-durable",
        "dynamic": "enter-never",
    },
    unsupported_runtime_toolset_kinds=frozenset({"function", "mcp", "dynamic"}),
    tool_config_key="perdure",
    thread_wakeable_loop=False,
    _records_unit_failures=True,
)


class StepRunContext(DurableRunContext[Any]):
    def unavailable_field_message(self, name: str) -> str:
        return (
            f"RunContext.{name} is not available in a step. Pass what the tool needs in `deps` or "
            "in its arguments, or give an async tool `durable=False`, which makes it workflow code."
        )

    @classmethod
    def serialize_run_context(cls, ctx: RunContext[Any]) -> dict[str, Any]:
        # The order of a set differs between processes.
        fields = super().serialize_run_context(ctx).items()
        return {name: sorted(value) if isinstance(value, set) else value for name, value in fields}

    @classmethod
    def deserialize_run_context(cls, ctx: dict[str, Any], deps: Any) -> StepRunContext:
        return cls(**ctx, deps=deps, tracer=trace.get_tracer("pydantic-ai"))
