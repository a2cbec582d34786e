"""Turns the parameters of each of Pydantic AI's operations into a step's arguments, and back."""

from __future__ import annotations

import re
from abc import abstractmethod
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from pydantic_ai import (
    AbstractToolset,
    AgentStreamEvent,
    FunctionToolset,
    ModelMessagesTypeAdapter,
    ModelResponse,
    RunContext,
    ToolDefinition,
    UserError,
)
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    CapabilityMethodDeclaration,
    CapabilityOperationParams,
    DynamicToolsetCallToolParams,
    EventStreamHandlerParams,
    ModelCancelSuspendedResponseParams,
    ModelCompactMessagesParams,
    ModelRequestContextProjection,
    ModelRequestParams,
    ParameterTransport,
    ParameterTransports,
    ToolsetCallToolParams,
    ToolsetGetToolsParams,
    WorkspaceCall,
    WorkspaceCallParams,
)
from pydantic_ai.models import ModelRequestContext, ModelRequestParameters
from pydantic_ai.toolsets.external import TOOL_SCHEMA_VALIDATOR
from pydantic_ai.toolsets.function import FunctionToolsetTool
from pydantic_ai.workspaces import WorkspaceRef

from perdure.integrations.pydantic_ai import identity, methods, returns, settings, tool_arguments
from perdure.integrations.pydantic_ai.run_context import SPEC, StepRunContext
from perdure.integrations.pydantic_ai.watchers import watchers_of
from perdure.values.tagged import Json

P = TypeVar("P")
Details = dict[str, Any]

# Each run makes up such an id for a capability that has none.
_RANDOM_ID = re.compile(r"^<(\w+):[0-9a-f]{6}>$")


class Arguments(NamedTuple):
    """Those of every step of an agent. A replay compares `call` and `deps`, and not the rest."""

    call: Json
    deps: Any
    messages: list[Json]
    details: Details


UNSTABLE = ("messages", "details")


def run_context_of(params: Any) -> RunContext[Any]:
    found: RunContext[Any] = params.ctx if hasattr(params, "ctx") else params.run_context
    return found


def _json(value: object, type: Any = Any) -> Json:
    return JSON_CODEC.dump(type, value)


def _repeatable(value: Json, key: str = "") -> Json:
    """Without random ids. A replay that gives the very same arguments need not load the stored."""
    if isinstance(value, dict):
        return {name: _repeatable(part, name) for name, part in value.items()}
    if isinstance(value, list):
        return [_repeatable(part, key) for part in value]
    is_id = isinstance(value, str) and key.endswith(("capability_id", "capability_ids"))
    return _RANDOM_ID.sub(r"<\1>", value) if is_id else value


class _Transport(ParameterTransport[P, Arguments]):
    """Carries the run's context and dependencies. A subclass carries its operation's own fields."""

    def dump(self, params: P) -> Arguments:
        run = run_context_of(params)
        call, messages, details = self.split(params)
        details["run"] = _repeatable(_json(StepRunContext.serialize_run_context(run)))
        return Arguments(call, run.deps, messages, details)

    def load(self, payload: Arguments, *, runtime: object) -> P:
        assert isinstance(runtime, AbstractAgent)
        run = StepRunContext.restore(
            payload.details["run"], deps=payload.deps, agent=runtime, engine_spec=SPEC
        )
        return self.join(payload, run)

    @abstractmethod
    def split(self, params: P) -> tuple[Json, list[Json], Details]:
        """The step's `call`, `messages` and `details`."""

    @abstractmethod
    def join(self, given: Arguments, run: RunContext[Any]) -> P: ...


def _split_request(
    request: ModelRequestParams | ModelRequestContext, **details: Json
) -> tuple[Json, list[Json], Details]:
    read, details["whole"] = returns.messages_as_read(request.messages)
    messages = ModelMessagesTypeAdapter.dump_python(read, mode="json")
    details["settings"] = settings.dump(request.model_settings)
    parameters = _json(request.model_request_parameters, ModelRequestParameters)
    details["parameters"] = _repeatable(parameters)
    return identity.of_conversation(messages), messages, details


def _join_request(given: Arguments) -> dict[str, Any]:
    parameters = JSON_CODEC.load(ModelRequestParameters, given.details["parameters"])
    messages = ModelMessagesTypeAdapter.validate_python(given.messages)
    returns.restore_whole(messages, given.details["whole"])
    return {
        "messages": messages,
        "model_settings": settings.load(given.details["settings"]),
        "model_request_parameters": parameters,
    }


class _ModelRequest(_Transport[ModelRequestParams]):
    def split(self, params: ModelRequestParams) -> tuple[Json, list[Json], Details]:
        return _split_request(params, model=params.model_id, attempt=params.attempt)

    def join(self, given: Arguments, run: RunContext[Any]) -> ModelRequestParams:
        model, attempt = given.details["model"], given.details["attempt"]
        return ModelRequestParams(model, run_context=run, attempt=attempt, **_join_request(given))


class _Compaction(_Transport[ModelCompactMessagesParams]):
    def split(self, params: ModelCompactMessagesParams) -> tuple[Json, list[Json], Details]:
        request = params.request_context
        return _split_request(
            request,
            model=params.model_id,
            instructions=params.instructions,
            streaming=request.streaming,
        )

    def join(self, given: Arguments, run: RunContext[Any]) -> ModelCompactMessagesParams:
        model, instructions = given.details["model"], given.details["instructions"]
        # The operation itself puts the model in.
        request = ModelRequestContext(model=None, **_join_request(given))  # type: ignore[arg-type]
        request.model_id, request.streaming = model, given.details["streaming"]
        return ModelCompactMessagesParams(
            model, request_context=request, instructions=instructions, run_context=run
        )


class _CancelResponse(_Transport[ModelCancelSuspendedResponseParams]):
    def split(self, params: ModelCancelSuspendedResponseParams) -> tuple[Json, list[Json], Details]:
        details = {"model": params.model_id, "response": _json(params.response, ModelResponse)}
        return {"response": params.response.provider_response_id}, [], details

    def join(self, given: Arguments, run: RunContext[Any]) -> ModelCancelSuspendedResponseParams:
        response = JSON_CODEC.load(ModelResponse, given.details["response"])
        return ModelCancelSuspendedResponseParams(
            given.details["model"], response=response, run_context=run
        )


class _ToolCall(_Transport[ToolsetCallToolParams]):
    """For a `FunctionToolset` or an `MCPToolset`, which rebuild a tool from its definition."""

    def __init__(self, toolset: Any) -> None:
        self._toolset = toolset

    def split(self, params: ToolsetCallToolParams) -> tuple[Json, list[Json], Details]:
        assert params.tool is not None
        definition, lookup = params.tool.tool_def, {}
        if isinstance(params.tool, FunctionToolsetTool):
            lookup = {"original_name": params.tool.original_name}
        # As the step will build it. A wrapper may have given `params.tool` another validator.
        tool = self._toolset.tool_for_tool_def(definition, ctx=params.ctx, **lookup)
        call, carried = tool_arguments.pack(
            params.name, params.tool_args, params.ctx, tool.args_validator
        )
        details = {
            "carried": carried,
            "definition": _repeatable(_json(definition, ToolDefinition)),
            "lookup": lookup,
        }
        return call, [], details

    def join(self, given: Arguments, run: RunContext[Any]) -> ToolsetCallToolParams:
        name, details = given.call["tool"], given.details
        definition = JSON_CODEC.load(ToolDefinition, details["definition"])
        try:
            tool = self._toolset.tool_for_tool_def(definition, ctx=run, **details["lookup"])
        except KeyError:
            raise UserError(
                f"The agent no longer has the tool {name!r}. Deploy it again, and resume."
            ) from None
        packed = tool_arguments.Packed(given.call, details["carried"])
        args = packed.unpack(tool.args_validator, run.validation_context)
        return ToolsetCallToolParams(name, tool_args=args, ctx=run, tool=tool)


class _DynamicToolCall(_Transport[DynamicToolsetCallToolParams]):
    def __init__(self, toolset_id: str | None) -> None:
        self._toolset_id = toolset_id

    def split(self, params: DynamicToolsetCallToolParams) -> tuple[Json, list[Json], Details]:
        # The workflow has only parsed the arguments. The tool's own validator is in the step.
        call, carried = tool_arguments.pack(
            params.name, params.tool_args, params.ctx, TOOL_SCHEMA_VALIDATOR
        )
        details = {
            "carried": carried,
            "definition": _repeatable(_json(params.tool_def, ToolDefinition | None)),
            "fingerprint": params.discovered_fingerprint,
            "watchers": watchers_of(params.ctx, self._toolset_id),
        }
        return call, [], details

    def join(self, given: Arguments, run: RunContext[Any]) -> DynamicToolsetCallToolParams:
        return DynamicToolsetCallToolParams(
            given.call["tool"],
            tool_args=tool_arguments.Packed(
                given.call, given.details["carried"], given.details["watchers"]
            ),
            ctx=run,
            tool_def=JSON_CODEC.load(ToolDefinition | None, given.details["definition"]),
            discovered_fingerprint=given.details["fingerprint"],
        )


class _Discovery(_Transport[ToolsetGetToolsParams]):
    def split(self, params: ToolsetGetToolsParams) -> tuple[Json, list[Json], Details]:
        return {"run_step": params.ctx.run_step}, [], {}

    def join(self, given: Arguments, run: RunContext[Any]) -> ToolsetGetToolsParams:
        return ToolsetGetToolsParams(run)


class _Event(_Transport[EventStreamHandlerParams]):
    def split(self, params: EventStreamHandlerParams) -> tuple[Json, list[Json], Details]:
        call = {"event": params.event.event_kind, "run_step": params.run_context.run_step}
        return call, [], {"event": _json(params.event, AgentStreamEvent)}

    def join(self, given: Arguments, run: RunContext[Any]) -> EventStreamHandlerParams:
        event = JSON_CODEC.load(AgentStreamEvent, given.details["event"])
        return EventStreamHandlerParams(event, run_context=run)


class _CapabilityMethod(_Transport[CapabilityOperationParams]):
    def __init__(self, declaration: CapabilityMethodDeclaration) -> None:
        self._name, self._request = declaration.name, declaration.model_request_parameter

    def split(self, params: CapabilityOperationParams) -> tuple[Json, list[Json], Details]:
        call = {
            name: methods.dump(each, f"the argument {name!r} of the operation {self._name}")
            for name, each in params.arguments.items()
            if name != self._request
        }
        messages = []
        details: Details = {"model": params.model_id, "processed": params.history_processed}
        if self._request is not None:  # it holds the instructions, which must not be compared
            request = params.arguments[self._request]
            request = replace(
                request,
                messages=returns.messages_as_read(request.messages)[0],
                model_settings=settings.dump_for_hook(request.model_settings),
            )
            details["request"] = _json(request, ModelRequestContextProjection)
            messages = details["request"].pop("messages")
            call[self._request] = identity.of_conversation(messages)
        return call, messages, details

    def join(self, given: Arguments, run: RunContext[Any]) -> CapabilityOperationParams:
        arguments, details = dict(given.call), given.details
        if self._request is not None:
            arguments[self._request] = details["request"] | {"messages": given.messages}
        return CapabilityOperationParams(
            run,
            arguments=arguments,
            model_id=details["model"],
            history_processed=details["processed"],
        )


class _Workspace(_Transport[WorkspaceCallParams]):
    def split(self, params: WorkspaceCallParams) -> tuple[Json, list[Json], Details]:
        details = {"workspace": _json(params.ref, WorkspaceRef | None)}
        return _json(params.call, WorkspaceCall), [], details

    def join(self, given: Arguments, run: RunContext[Any]) -> WorkspaceCallParams:
        return WorkspaceCallParams(
            run_context=run,
            ref=JSON_CODEC.load(WorkspaceRef | None, given.details["workspace"]),
            call=JSON_CODEC.load(WorkspaceCall, given.call),
        )


class Transports(ParameterTransports):
    def model_request(self, result_type: object) -> _ModelRequest:
        return _ModelRequest()

    def compact_messages(self) -> _Compaction:
        return _Compaction()

    def cancel_suspended_response(self) -> _CancelResponse:
        return _CancelResponse()

    def function_call(self, toolset: FunctionToolset[Any]) -> _ToolCall:
        return _ToolCall(toolset)

    def mcp_call(self, toolset: AbstractToolset[Any]) -> _ToolCall:
        return _ToolCall(toolset)

    def dynamic_call(self, toolset: AbstractToolset[Any]) -> _DynamicToolCall:
        return _DynamicToolCall(toolset.id)

    def get_tools(self, toolset: AbstractToolset[Any]) -> _Discovery:
        return _Discovery()

    get_instructions = dynamic_get_tools = get_tools

    def event_stream_handler(self) -> _Event:
        return _Event()

    def capability_operation(self, declaration: CapabilityMethodDeclaration) -> _CapabilityMethod:
        methods.turn_validation_off(declaration)
        return _CapabilityMethod(declaration)

    def workspace_call(self) -> _Workspace:
        return _Workspace()
