"""Registers each of an agent's operations as an action, and calls it from the workflow."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from pydantic_ai import RunContext, ToolsetTool, UserError
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.durable_exec import (
    BoundDurableOperation,
    CapabilityOperationParams,
    DurableOperation,
    DurableOperationId,
    JournalOperationNamer,
    ModelRequestId,
    OperationConfigRole,
    RegisteredOperationBackend,
    ToolsetCallToolId,
    ToolsetGetInstructionsId,
    ToolsetGetToolsId,
    ToolsetValidateToolArgumentsId,
    durable_unit_scope,
)
from pydantic_core import PydanticSerializationError

from perdure import App, Context, InvalidArguments, current_context, current_step
from perdure.integrations.pydantic_ai import methods, retries, tools
from perdure.integrations.pydantic_ai.streaming import run_request
from perdure.integrations.pydantic_ai.transports import (
    UNSTABLE,
    Arguments,
    Transports,
    run_context_of,
)
from perdure.values.tagged import Json

Operation: TypeAlias = DurableOperation[Any, Any, Any]
# Keywords for `ctx.options`.
Options: TypeAlias = Mapping[str, Any]
RequestOptions: TypeAlias = Callable[[RunContext[Any]], Options]

_OPTIONS = set(inspect.signature(Context.options).parameters) - {"self"}


def workflow() -> Context:
    ctx = current_context()
    assert ctx is not None, "Pydantic AI asks for steps only while `in_durable_context`."
    return ctx


def check_options(options: object, what: str) -> Options:
    if not isinstance(options, Mapping) or not _OPTIONS.issuperset(options):
        raise UserError(
            f"{what} must be a dict of what ctx.options() takes ({', '.join(sorted(_OPTIONS))}), "
            f"not {options!r:.200}."
        )
    return options


@dataclass(frozen=True)
class StepOptions:
    """The options of an agent's steps. Those not given are the workflow's, or else the app's."""

    model: Options
    tool: Options
    request: RequestOptions | None

    def base(self, role: OperationConfigRole, *, operation_id: DurableOperationId) -> Options:
        if isinstance(operation_id, ToolsetGetToolsId | ToolsetGetInstructionsId):
            return {**self.tool, "retry": True}  # it only reads
        return {"model": self.model, "tool": self.tool}.get(role, {})

    def for_tool(
        self,
        role: OperationConfigRole,
        *,
        operation_id: DurableOperationId,
        tool: object | None,
        tool_name: str,
    ) -> Options | Literal[False]:
        metadata = tool.tool_def.metadata if isinstance(tool, ToolsetTool) else None
        own = (metadata or {}).get("perdure", {})
        return {**self.tool, **check_options(own, f'metadata["perdure"] of the tool {tool_name}')}


class Backend(RegisteredOperationBackend[Options]):
    def __init__(
        self, app: App, agent: AbstractAgent[Any, Any], name: str, options: StepOptions
    ) -> None:
        super().__init__(
            namer=JournalOperationNamer(name), config=options, parameter_transports=Transports()
        )
        self.app = app
        self.agent = agent
        self.agent_name = name
        self.options = options
        self.deps_type = Any if agent.deps_type in (object, type(None)) else agent.deps_type

    def execution_attempt(self) -> int:
        return current_step().attempt

    def register(
        self, operation: Operation, *, name: str, config: Options
    ) -> tuple[_Step, Sequence[Callable[..., object]]]:
        async def step(call: Any, deps: Any, messages: list[Any], details: dict[str, Any]) -> Any:
            given = Arguments(call, deps, messages, details)
            with durable_unit_scope():
                return await self._run(operation, given)

        step.__annotations__["deps"] = self.deps_type
        retry_if = (
            retries.model_may_recover
            if operation.config_role == "model"
            else functools.partial(retries.may_recover, self.app)
        )
        self.app.action(name=name, retry_if=retry_if, unstable_args=UNSTABLE)(step)
        return _Step(self, operation, name, config), ()

    async def _run(self, operation: Operation, given: Arguments) -> Json:
        params = operation.parameter_transport.load(given, runtime=self.agent)
        if isinstance(operation.operation_id, ToolsetCallToolId):
            return await tools.call_tool(operation, params, self.deps_type)
        work = operation.handler(params)
        if isinstance(operation.operation_id, ModelRequestId):
            work = run_request(work)
        elif isinstance(params, CapabilityOperationParams):
            work = methods.run_operation(work)
        result = await work
        if isinstance(operation.operation_id, ToolsetValidateToolArgumentsId):
            params.tool_args.require_unchanged()
        return operation.result_codec.dump(result)


class _Step(BoundDurableOperation[Any, Any, Any]):
    """The workflow's side of an operation. `action` is its registered name."""

    def __init__(
        self, backend: Backend, operation: Operation, action: str, options: Options
    ) -> None:
        self._backend = backend
        self._operation = operation
        self._action = action
        self._options = options

    @property
    def operation(self) -> Operation:
        return self._operation

    async def __call__(self, params: Any, *, config: Any = None) -> Any:
        operation, run = self._operation, run_context_of(params)
        ctx = workflow().options(**{**self._defaults(params), **(config or {})})
        try:
            call = ctx.run(self._action, *operation.parameter_transport.dump(params))
        except (InvalidArguments, PydanticSerializationError) as error:
            raise UserError(
                f"The agent {self._backend.agent_name} needs a value that cannot be stored. "
                "Its `deps` and metadata go to each step, so declare `deps_type`, "
                f"put ids in them, and keep clients at module level. {error}"
            ) from error
        result = await call
        if isinstance(operation.operation_id, ToolsetCallToolId):
            return tools.outcome_of(operation, result, run)
        return operation.result_codec.load(result)

    def _defaults(self, params: Any) -> Options:
        """With the name that the step is listed under. Journals are matched by it."""
        agent, options = self._backend.agent_name, self._options
        match self._operation.operation_id:
            case ToolsetCallToolId():
                return {"name": f"{agent}.{params.name}", **options}
            case ModelRequestId():
                if (ask := self._backend.options.request) is not None:
                    own = check_options(ask(params.run_context), "What request_options returns")
                    options = {**options, **own}
                return {"name": f"{agent}.model", **options}
        return options
