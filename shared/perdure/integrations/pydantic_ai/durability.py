"""The capability. The agent's loop is workflow code, and whatever it pays for is a step.

The names with an underscore are hooks that Pydantic AI's own engines use, and its public kit does
not export yet.
"""

from __future__ import annotations

from collections.abc import AsyncIterable, Callable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, Self, cast

from pydantic_ai import (
    AgentRunResult,
    AgentStreamEvent,
    RunContext,
    ToolCallPart,
    ToolDefinition,
    UserError,
)
from pydantic_ai._utils import disable_threads, override_now_utc
from pydantic_ai.agent import AbstractAgent, EventStreamHandler
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityOrdering,
    Instrumentation,
    WrapRunHandler,
)
from pydantic_ai.durable_exec import (
    BaseDurabilityCapability,
    conversation_id_from_run_id,
    replay_scope,
)
from pydantic_ai.models import Model, parse_model_id
from pydantic_ai.providers import infer_provider_class
from pydantic_ai.toolsets import DynamicToolset

from perdure import App, DefinitionError, Retry, current_context
from perdure.integrations.opentelemetry import join_trace
from perdure.integrations.pydantic_ai import tool_arguments
from perdure.integrations.pydantic_ai.approvals import EventWaiter
from perdure.integrations.pydantic_ai.backend import (
    Backend,
    Options,
    RequestOptions,
    StepOptions,
    check_options,
    workflow,
)
from perdure.integrations.pydantic_ai.retries import MODEL_RETRY
from perdure.integrations.pydantic_ai.run_context import SPEC
from perdure.integrations.pydantic_ai.streaming import StreamingModel, is_in_request, relayed
from perdure.integrations.pydantic_ai.watchers import CheckedToolset
from perdure.model.clock import Duration
from perdure.model.policies import check_retry, check_timeout


class PerdureDurability(BaseDurabilityCapability[Any]):
    """In a workflow, makes each of an agent's model requests and tool calls a step of `app`.

    Anywhere else, as in a step, the agent runs as it would without this.

    Args:
        pool, retry, timeout: Those of the model requests.
        request_options: Gives one request more of `ctx.options`, such as its `cost`.
        tool_options: `ctx.options` for every tool. A tool's `metadata["perdure"]` adds to them.
        stream: Whether the model's text goes to the run's stream.
        models: Other `Model` objects that a run may choose, by key.
        event_stream_handler: Gets the model's events in its step, and each other in a new one.
        name: Starts the steps' names. The default is the agent's.
    """

    engine_spec = SPEC
    # Otherwise a tool that a capability's wrapper adds would run again with every replay.
    _records_wrapper_toolset_leaves = True

    def __init__(
        self,
        app: App,
        *,
        pool: str | None = None,
        retry: Retry | bool = MODEL_RETRY,
        timeout: Duration | None = None,
        request_options: RequestOptions | None = None,
        tool_options: Options | None = None,
        stream: bool = True,
        models: Mapping[str, Model] | None = None,
        event_stream_handler: EventStreamHandler[Any] | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(models=models, event_stream_handler=event_stream_handler, name=name)
        if not isinstance(app, App):
            raise DefinitionError(f"PerdureDurability takes the perdure.App, not {app!r:.80}.")
        if pool is not None:
            app.check_pool(pool)
        if timeout is not None:
            check_timeout(timeout, "The timeout of a model request")
        self._app = app
        self._stream = stream
        self._options = StepOptions(
            model={"pool": pool, "retry": check_retry(retry), "timeout": timeout},
            tool=check_options(tool_options or {}, "tool_options"),
            request=request_options,
        )

    # When the agent is made.

    def _bind_to_agent(self, agent: AbstractAgent[Any, Any]) -> None:
        if any(name.startswith(f"{self.name}__model.") for name in self._app.steps):
            raise DefinitionError(
                f"The app already has an agent named {self.name!r}. Give each its own name, and "
                "make it once, at module level."
            )
        self._backend = Backend(self._app, agent, self.name, self._options)
        if self._event_stream_handler is not None:  # or it would be registered at its first use
            self._bound_event_operation = self._bind_event_operation(self._backend)
        super()._bind_to_agent(agent)
        _import_sdk(agent.model)

    def _companion_capabilities(self) -> list[AbstractCapability[Any]]:
        return [_Repeatable(), *super()._companion_capabilities()]

    def _build_dynamic_toolset(self, toolset: DynamicToolset[Any]) -> Any:
        for_steps = cast(DynamicToolset[Any], tool_arguments.UnpackingToolset(toolset))
        durable = super()._build_dynamic_toolset(for_steps)
        durable.wrapped = toolset  # by which a run finds it
        durable.__class__ = CheckedToolset  # Pydantic AI has no way to ask for a subclass
        return durable

    def get_durable_operation_backend(self) -> Backend:
        return self._backend

    # In the workflow.

    @property
    def in_durable_context(self) -> bool:
        return current_context() is not None

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        # A suspended workflow would keep its slot, and so hold up others and their replays.
        if self.in_durable_context and getattr(self.agent, "_concurrency_limiter", None):
            raise UserError(
                f"The agent {self.name} has max_concurrency, which cannot work in a workflow. "
                "Limit its requests with a pool: PerdureDurability(app, pool=...)."
            )
        return self

    # This capability is the innermost, so these two hooks are the nearest to the validator.

    async def before_tool_validate(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: tool_arguments.Raw,
    ) -> tool_arguments.Raw:
        if self.in_durable_context:
            tool_arguments.note_raw(ctx, args)
        return args

    async def after_tool_validate(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
    ) -> dict[str, Any]:
        if self.in_durable_context:
            tool_arguments.note_validated(ctx, args)
        return args

    def get_default_run_id(self) -> str | None:
        return str(workflow().uuid4()) if self.in_durable_context else None

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return conversation_id_from_run_id(run_id) if self.in_durable_context else None

    def get_run_clock(self) -> Callable[[], datetime] | None:
        return workflow().now if self.in_durable_context else None

    def external_event_waiter(self) -> EventWaiter:
        return EventWaiter()

    async def _patched(self, patch_id: str) -> bool:
        return workflow().patched(patch_id)

    # In the step of a model request.

    def get_wrapper_model(self, model: Model) -> Model | None:
        return StreamingModel(model) if self._stream and is_in_request() else None

    def _model_stream_event_handler(self) -> EventStreamHandler[Any] | None:
        """For an agent that streams its requests itself."""
        own = super()._model_stream_event_handler()

        async def relay(run: RunContext[Any], stream: AsyncIterable[AgentStreamEvent]) -> None:
            events = relayed(stream)
            if own is not None:
                await own(run, events)
            async for _ in events:
                pass

        return relay if self._stream else own


def _import_sdk(model: object) -> None:
    """A model's name is resolved in workflow code, where an import of seconds counts as a stall."""
    if isinstance(model, str) and (provider := parse_model_id(model)[0]) is not None:
        with suppress(ValueError, ImportError):  # an alias, or else the run says what is wrong
            infer_provider_class(provider)


class _Repeatable(AbstractCapability[Any]):
    """Makes a run, with the hooks of all its other capabilities, fit to be workflow code.

    Messages get the same times on each replay, plain `def` instructions and validators run without
    a thread, and its spans are in the run's trace, with none repeated by a replay.
    """

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost", wraps=(Instrumentation,))

    async def wrap_run(
        self, ctx: RunContext[Any], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        if (code := current_context()) is None:
            return await handler()
        join_trace(code.traceparent)
        with (
            override_now_utc(code.now),
            disable_threads(),
            replay_scope(is_replaying=lambda: code.is_replaying),
        ):
            return await handler()
