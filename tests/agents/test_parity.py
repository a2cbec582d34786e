"""A tool and a model get in a workflow what they get outside one, or the run stops and says why."""

import asyncio
import json
import math
import threading
from dataclasses import dataclass, replace
from datetime import date, datetime
from decimal import Decimal
from enum import Enum, StrEnum
from pathlib import Path
from typing import Annotated, Any
from uuid import UUID, uuid4

import httpx
import httpx2
import pytest
from fastmcp import FastMCP
from pydantic import (
    AfterValidator,
    AnyUrl,
    Base64Str,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    Json,
    RootModel,
    SecretStr,
    Strict,
    TypeAdapter,
    computed_field,
    field_serializer,
)
from pydantic_ai import (
    Agent,
    BinaryImage,
    CombinedToolset,
    FunctionToolset,
    ImageUrl,
    ModelResponse,
    RunContext,
    TextPart,
    Tool,
    ToolApproved,
    ToolCallPart,
    ToolReturn,
    ToolReturnPart,
    WrapperToolset,
)
from pydantic_ai.capabilities import (
    AbstractCapability,
    HandleDeferredToolCalls,
    Hooks,
    Instrumentation,
    durable_operation,
)
from pydantic_ai.exceptions import SkipToolExecution, SkipToolValidation
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.toolsets import DynamicToolset

from perdure import Context, Retry, WorkflowFailed, current_context, current_step
from perdure.integrations.pydantic_ai import PerdureDurability
from tests.behaviour.looking import failure

Cents = Annotated[int, AfterValidator(lambda dollars: dollars * 100)]


class Trial:
    """An agent whose model calls `pay` once. `seen` is what the tool and the model were given."""

    def __init__(self, app, client):
        self.app, self.client, self.seen = app, client, []

    def tool(self, annotation, **options):
        def pay(x, note: str = "none"):
            secret = x.get_secret_value() if isinstance(x, SecretStr) else None
            self.seen.append((repr(x), secret, getattr(x, "model_fields_set", None), note))
            return "paid"

        pay.__annotations__["x"] = annotation
        return Tool(pay, **options)

    def make(self, toolset, args, *capabilities, **options):
        def model(messages, info):
            self.seen.append(info.model_settings)
            if len(messages) == 1:
                return ModelResponse([ToolCallPart("pay", args)])
            for part in messages[-1].parts:
                if isinstance(part, ToolReturnPart):
                    self.seen.append(part.content_items(mode="str"))
                    self.seen.append(part.model_response_str())
                    self.seen.append(json.dumps(part.model_response_object()))
                else:
                    self.seen.append(part.content)
            return ModelResponse([TextPart("Done.")])

        self.agent = agent = Agent(
            FunctionModel(model),
            name="a",
            toolsets=[toolset],
            capabilities=[*capabilities, PerdureDurability(self.app)],
            **options,
        )

        @self.app.workflow
        async def ask(ctx: Context) -> str:
            return (await agent.run("Go.")).output

    def compare(self, *args, **options):
        self.make(*args, **options)
        assert asyncio.run(self.agent.run("Go.")).output == "Done."
        plain, self.seen = self.seen, []
        self.handle = self.client.start("ask")
        assert self.handle.result() == "Done."
        assert self.seen == plain
        return plain

    def refusal(self, *args, **options):
        self.make(*args, **options)
        with pytest.raises(WorkflowFailed, match="UserError") as failed:
            self.client.start("ask").result()
        assert not any(self.seen)
        return str(failed.value)


@pytest.fixture
def trial(app, client):
    return Trial(app, client)


def static(tool):
    return FunctionToolset([tool], id="tools")


def dynamic(tool):
    return DynamicToolset(lambda run: FunctionToolset([tool]), id="tools")


both_toolsets = pytest.mark.parametrize("toolset", [static, dynamic])


def each(**cases):
    return pytest.mark.parametrize("case", cases.values(), ids=cases)


# Arguments.


class Patch(BaseModel):
    name: str | None = None
    email: str | None = None
    fee: Cents = 0


class Lossy(BaseModel):
    model_config = ConfigDict(extra="forbid")
    id: int = Field(validation_alias="ID", serialization_alias="number")
    pin: str = Field(default="none", exclude=True)
    at: datetime

    @field_serializer("at")
    def day(self, at):
        return at.date().isoformat()

    @computed_field
    def year(self) -> int:
        return self.at.year


class Colour(Enum):
    RED = 1


class Level(StrEnum):
    HIGH = "high"


class Connection:
    def __init__(self, host):
        self.host, self.lock = host, threading.Lock()

    def __repr__(self):
        return self.host


LOSSY = {"ID": 1, "pin": "1234", "at": "2031-01-02T03:04:05"}


@both_toolsets
@pytest.mark.parametrize("form", [dict, json.dumps], ids=["dict", "text"])
@each(
    converted=(Cents, 5),
    unset=(Patch, {"name": "Ada", "fee": 5}),
    lossy=(Lossy, LOSSY),
    before=(Annotated[list[str], BeforeValidator(lambda text: text.split(","))], "a,b"),
    base64=(Base64Str, "aGVsbG8gd29ybGQh"),
    json=(Json[list[int]], "[1]"),
    secret=(SecretStr, "hunter2"),
    enum=(Colour, 1),
    strict=(Annotated[date, Strict()], "2031-01-02"),
    connection=(Annotated[str, AfterValidator(Connection)], "bank"),
    marker=(dict, {"perdure_value": "1", "$type": "set"}),
    invalid=(int, "five"),
)
def test_a_tool_gets_the_same_arguments(trial, toolset, form, case):
    annotation, value = case
    trial.compare(toolset(trial.tool(annotation)), form({"x": value}))


@both_toolsets
def test_an_args_validator_gets_them_too(trial, toolset):
    checked = []
    tool = trial.tool(Cents, args_validator=lambda run, x, note: checked.append(x))
    trial.compare(toolset(tool), {"x": 5})
    assert checked == [500, 500]


@both_toolsets
def test_a_validator_gets_the_agents_validation_context(trial, toolset):
    tool = trial.tool(Annotated[int, AfterValidator(lambda x, info: x * info.context)])
    assert trial.compare(toolset(tool), {"x": 5}, validation_context=3)[1][0] == "15"


def hook(name, change):
    async def run(ctx, *, call, tool_def, args, **rest):
        return change(args)

    return Hooks(**{name: run})


def approving(**args):
    async def approve(run, requests):
        answers = {
            each.tool_call_id: ToolApproved(override_args=args) for each in requests.approvals
        }
        return requests.build_results(approvals=answers)

    return HandleDeferredToolCalls(approve)


@both_toolsets
@each(
    json=(Cents, 7),
    typed=(Annotated[Decimal, AfterValidator(lambda x: x * 2)], Decimal("1.10")),
)
def test_an_approvers_arguments_are_validated_once(trial, toolset, case):
    annotation, value = case
    tool = trial.tool(annotation, requires_approval=True)
    trial.compare(toolset(tool), {"x": 5}, approving(x=value))


@both_toolsets
@each(alone=(Colour, Colour.RED), nested=(dict[Level, set[Colour]], {Level.HIGH: {Colour.RED}}))
def test_an_approver_gives_enum_members(trial, toolset, case):
    annotation, value = case
    tool = trial.tool(annotation | None, requires_approval=True)
    assert trial.compare(toolset(tool), {"x": None}, approving(x=value))[1][0] == repr(value)


@both_toolsets
def test_an_invalid_call_does_not_reach_the_approver(trial, toolset):
    tool = trial.tool(int, requires_approval=True)
    assert "int_parsing" in str(trial.compare(toolset(tool), {"x": "five"}, approving(x=7)))


@both_toolsets
def test_a_change_before_validation_is_validated_once(trial, toolset):
    change = hook("before_tool_validate", lambda args: {"x": 7})
    assert trial.compare(toolset(trial.tool(Cents)), {"x": 5}, change)[1][0] == "700"


def in_place(args):
    args["x"].fee += 1
    return args


def skip(args):
    raise SkipToolValidation({"x": Patch(fee=3)})


@each(
    in_place=hook("after_tool_validate", in_place),
    before_execute=hook("before_tool_execute", in_place),
    replaced=hook("before_tool_execute", lambda args: args | {"x": Patch(fee=2)}),
    other_type=hook("before_tool_execute", lambda args: args | {"x": (Decimal("1.10"), b"\xff")}),
    enum=hook("after_tool_validate", lambda args: args | {"x": Colour.RED}),
    enums=hook("before_tool_execute", lambda args: args | {"x": [Level.HIGH, Patch(fee=1)]}),
    removed=hook("before_tool_execute", lambda args: {"x": args["x"]}),
    skipped=hook("before_tool_validate", skip),
)
def test_a_change_after_validation_reaches_the_tool(trial, case):
    trial.compare(static(trial.tool(Patch)), {"x": {"fee": 5}, "note": "given"}, case)


def test_a_repair_of_invalid_arguments_reaches_the_tool(trial):
    repair = hook("tool_validate_error", lambda args: {"x": 7})
    assert trial.compare(static(trial.tool(Cents)), {"x": "five"}, repair)[1][0] == "7"


class Noting(WrapperToolset):
    async def call_tool(self, name, tool_args, ctx, tool):
        return await super().call_tool(name, tool_args | {"note": "wrapped"}, ctx, tool)


def test_a_wrapper_changes_one_argument_beside_one_that_cannot_be_stored(trial):
    assert trial.compare(Noting(static(trial.tool(Lossy))), {"x": LOSSY})[1][-1] == "wrapped"


def test_a_wrapper_changes_the_arguments_of_a_dynamic_tool_that_converts_none(trial):
    trial.compare(Noting(dynamic(trial.tool(int))), {"x": 5, "note": "given"})


def test_a_wrapper_changes_the_arguments_of_an_mcp_tool(trial):
    server = FastMCP()

    @server.tool
    def pay(x: int, note: str) -> str:
        return f"{x} {note}"

    assert "5 wrapped" in trial.compare(Noting(MCPToolset(server, id="tools")), {"x": 5})


def test_a_change_to_what_a_dynamic_tool_would_convert_is_refused(trial):
    change = hook("before_tool_execute", lambda args: args | {"x": args["x"] + 1})
    message = trial.refusal(dynamic(trial.tool(Cents)), {"x": 5, "note": "given"}, change)
    assert "argument 'x' of the tool pay, and Hooks.before_tool_execute would see" in message


def test_a_change_to_a_dynamic_call_that_lacks_a_default_is_refused(trial):
    change = hook("before_tool_execute", lambda args: args | {"x": args["x"] + 1})
    message = trial.refusal(dynamic(trial.tool(int)), {"x": 5}, change)
    assert "changed x in a call of the tool pay" in message


class Limit(AbstractCapability):
    async def before_tool_execute(self, ctx, *, call, tool_def, args):
        if args["x"] < 100:
            raise SkipToolExecution("Too little.")
        return args


def reading(name="before_tool_execute"):
    return hook(name, lambda args: args)


@each(
    before_execute=reading(),
    after_validate=reading("after_tool_validate"),
    turns_it_down=Limit(),
    wrapped=Limit().prefix_tools("other"),
)
def test_a_hook_that_would_read_an_unconverted_value_is_refused(trial, case):
    message = trial.refusal(dynamic(trial.tool(Cents)), {"x": 5}, case)
    assert "Validation changes the argument 'x' of the tool pay" in message


@each(
    wrapper=lambda tools: Noting(tools),
    approval=lambda tools: tools.approval_required(lambda run, tool, args: args["x"] > 100),
    renamed=lambda tools: Noting(tools.renamed({"pay": "pay"})),
)
def test_so_is_a_wrapper(trial, case):
    assert "changes the argument 'x'" in trial.refusal(case(dynamic(trial.tool(Cents))), {"x": 5})


@each(
    own_validator=(Cents, 5, {"args_validator": lambda run, **args: None}),
    equal_but_an_enum=(Level, "high", {}),
    model=(Patch, {"name": "Ada"}, {}),
)
def test_so_is_any_other_conversion(trial, case):
    annotation, value, options = case
    message = trial.refusal(dynamic(trial.tool(annotation, **options)), {"x": value}, reading())
    assert "changes the argument 'x'" in message


@pytest.mark.parametrize("form", [dict, json.dumps], ids=["dict", "text"])
@each(int=(int, 500), float=(float, 500), little=(int, 5), invalid=(int, "five"))
def test_a_hook_reads_a_dynamic_tools_unconverted_arguments(trial, form, case):
    trial.compare(dynamic(trial.tool(case[0])), form({"x": case[1]}), Limit())


def test_what_does_not_see_a_dynamic_tools_arguments_costs_it_nothing(trial, client):
    hooks = reading("before_tool_validate")
    hooks.on.before_tool_execute(tools=["other"])(lambda run, *, args, **rest: args)
    tools = CombinedToolset(
        [dynamic(trial.tool(Cents)).approval_required(), Noting(FunctionToolset(id="others"))]
    )
    assert trial.compare(tools, {"x": 5}, hooks, Instrumentation(), approving(x=7))[1][0] == "700"
    steps = client.list_steps(trial.handle.id).items
    assert not any("validate" in step.name for step in steps)


@each(excluded=(Lossy, LOSSY), opaque=(Annotated[str, AfterValidator(Connection)], "bank"))
def test_a_change_that_cannot_be_stored_is_refused(trial, case):
    def change(args):
        vars(args["x"])["id" if isinstance(args["x"], Lossy) else "host"] = 2
        return args

    tool, args = trial.tool(case[0]), {"x": case[1]}
    message = trial.refusal(static(tool), args, hook("before_tool_execute", change))
    assert "argument 'x' of the tool pay, which was changed after validation" in message


@both_toolsets
def test_an_args_validator_that_changes_the_arguments_is_refused(trial, toolset):
    tool = trial.tool(Patch, args_validator=lambda run, **args: in_place(args) and None)
    assert "args_validator of the tool pay changed" in trial.refusal(toolset(tool), {"x": {}})


def test_a_call_that_another_tool_makes(trial):
    async def pay(run: RunContext) -> str:
        return await run.tool_manager.handle_call(ToolCallPart("inner", {"x": 5}))

    tools = [Tool(pay, durable=False), trial.tool(Cents, name="inner")]
    assert trial.compare(FunctionToolset(tools, id="tools"), {})[1][0] == "500"


def test_a_wrapper_with_a_validator_of_its_own(trial):
    class InCents(WrapperToolset):
        async def get_tools(self, ctx):
            validator = TypeAdapter(dict[str, Cents]).validator
            tools = await super().get_tools(ctx)
            return {name: replace(tool, args_validator=validator) for name, tool in tools.items()}

    assert trial.compare(InCents(static(trial.tool(int))), {"x": 5})[1][0] == "500"


class Payment(BaseModel):
    fee: int = 0
    reference: UUID = Field(default_factory=uuid4)


@pytest.mark.parametrize("hooks", [[], [hook("before_tool_execute", in_place)]])
def test_a_fresh_default_blocks_no_replay_and_is_shared_by_all_attempts(trial, client, hooks):
    references = []

    def pay(x: Payment, note: str = "") -> None:
        references.append(x.reference)
        if len(references) == 1:
            raise ConnectionError("The bank is down.")

    trial.make(static(Tool(pay, metadata={"perdure": {"retry": Retry(2)}})), {"x": {}}, *hooks)

    assert client.start("ask").result() == "Done."
    assert references == [references[0]] * 2


@pytest.mark.parametrize("second", [200, 20])
@pytest.mark.parametrize("by", ["approver", "before_tool_validate", "before_tool_execute"])
def test_a_failed_tool_gets_a_new_key_only_if_its_arguments_changed(
    trial, runtime, client, broken, by, second
):
    calls = []

    def pay(x: int) -> None:
        calls.append((x, current_step().idempotency_key))
        if broken:
            raise ValueError("Refused.")

    async def ask(*_, **__):
        return {"x": await current_context().wait_for_event("amount", int)}

    async def approve(run, requests):
        answer = ToolApproved(override_args=await ask())
        return requests.build_results(approvals={requests.approvals[0].tool_call_id: answer})

    asking = HandleDeferredToolCalls(approve) if by == "approver" else Hooks(**{by: ask})
    trial.make(static(Tool(pay, requires_approval=by == "approver")), {"x": 5}, asking)
    broken.add("bank")
    handle = client.start("ask")
    client.send_event(handle.id, "amount", 200)
    failure(handle)

    broken.clear()
    client.resume(handle.id, rerun=[1])
    client.send_event(handle.id, "amount", second)

    assert handle.result() == "Done."
    amounts, keys = zip(*calls, strict=True)
    assert amounts == (200, second)
    assert (keys[0] == keys[1]) == (second == 200)


# A capability's own operations.


def echoing(trial, annotation, given, returned):
    class Echo(AbstractCapability):
        id = "echo"

        @durable_operation("echo")
        async def echo(
            self, ctx: RunContext, x: annotation, *more: Cents, **named: Cents
        ) -> annotation:
            trial.seen.append((repr(x), getattr(x, "model_fields_set", None), more, named))
            return returned

        async def before_run(self, ctx):
            self.result = await self.echo(ctx, given, 1, fee=2)

    return Echo()


@each(
    converted=(Cents, 5),
    unset=(Patch, Patch(name="Ada", fee=5)),
    not_as_annotated=(int, "five"),
    enum=(Colour, Colour.RED),
    named=(tuple[Path, AnyUrl], (Path("a/b"), AnyUrl("http://127.0.0.1/a"))),
    bytes=(bytes, b"\xff"),
    marker=(dict, {"perdure_value": "1"}),
)
def test_an_operation_gets_and_returns_the_same_values(trial, case):
    annotation, value = case
    echo = echoing(trial, annotation, value, value)
    trial.compare(static(trial.tool(int)), {"x": 5}, echo)
    assert repr(echo.result) == repr(value)
    assert getattr(echo.result, "model_fields_set", 0) == getattr(value, "model_fields_set", 0)


def test_an_operations_argument_that_cannot_be_stored_is_named(trial):
    echo = echoing(trial, SecretStr, SecretStr("hunter2"), None)
    assert "argument 'x' of the operation echo" in trial.refusal(static(trial.tool(int)), {}, echo)


def test_so_is_its_result(trial, client):
    trial.make(static(trial.tool(int)), {}, echoing(trial, SecretStr, None, SecretStr("hunter2")))
    with pytest.raises(WorkflowFailed, match=r"UserError.*result of the operation echo"):
        client.start("ask").result()


@pytest.mark.parametrize("is_returned", [True, False])
def test_an_operations_change_in_place_is_returned_or_stops_the_run(trial, client, is_returned):
    class Tagger(AbstractCapability):
        id = "tagger"

        @durable_operation("tag")
        async def tag(self, ctx: RunContext, tags: list[str]) -> list[str] | None:
            tags.append("seen")
            return tags if is_returned else None

        async def before_run(self, ctx):
            self.tags = await self.tag(ctx, [])

    tagger = Tagger()
    trial.make(static(trial.tool(int)), {"x": 5}, tagger)
    handle = client.start("ask")
    if is_returned:
        handle.result()
        assert tagger.tags == ["seen"]
    else:
        with pytest.raises(WorkflowFailed, match="changed its argument 'tags' in place"):
            handle.result()


def test_hooks_that_are_operations(trial):
    class Audit(AbstractCapability):
        id = "audit"

        @durable_operation("response")
        async def after_model_request(
            self, ctx: RunContext, *, request_context: ModelRequestContext, response: ModelResponse
        ) -> ModelResponse:
            trial.seen.append((len(request_context.messages), response.text))
            return response

        @durable_operation("call")
        async def before_tool_execute(
            self, ctx: RunContext, *, call: ToolCallPart, tool_def: Any, args: dict[str, Any]
        ) -> dict[str, Any]:
            trial.seen.append(repr(args))
            return args

    trial.compare(static(trial.tool(Patch)), {"x": {"fee": 5}}, Audit())


# Results.


class Order(BaseModel):
    order_id: int = Field(alias="orderId")


class Disguised(BaseModel):
    kind: str = "tool-return"
    return_value: int = 1


ORDER = Order(orderId=1)
PICTURE = BinaryImage(b"\x89PNG\xff", media_type="image/png")


@pytest.mark.parametrize("source", ["step", "workflow"])
@each(
    alias=ORDER,
    nested={"orders": [ORDER], 1: (ORDER,)},
    lossy=Lossy(**LOSSY),
    wrapped=ToolReturn(ORDER, content=["See this.", PICTURE]),
    beside_files=[ORDER, PICTURE, ImageUrl("http://127.0.0.1/a.png")],
    tuple_with_file=(ORDER, PICTURE),
    text_bytes=b"hello",
    other_bytes={"data": b"\xff\x00"},
    tuple=(1, ORDER),
    empty_tuple=(),
    wrapped_tuple=ToolReturn((1, 2)),
    set={1},
    root=RootModel[list[int]]([1, 2]),
    numbers={"z": math.inf, "a": Decimal("1.10"), "n": 10**30},
    nan=math.nan,
    disguised=Disguised(),
    none=None,
)
def test_the_model_reads_the_same_result(trial, source, case):
    async def pay() -> Any:
        return case

    trial.compare(static(Tool(pay, durable=source == "step")), {})


# Settings.


@dataclass
class Recall(AbstractCapability):
    id: str = "recall"

    @durable_operation("recall")
    async def before_model_request(
        self, ctx: RunContext, request_context: ModelRequestContext
    ) -> ModelRequestContext:
        return replace(request_context, model_settings=request_context.model_settings | {"seed": 7})


@each(
    httpx={"timeout": httpx.Timeout(60, connect=5, pool=None)},
    httpx2={"timeout": httpx2.Timeout(60, connect=5)},
    typed={"stop_sequences": ("a",), "logit_bias": {1: 2}, "extra_body": {"order": ORDER}},
    enum={"safety": [{"level": Level.HIGH}]},
)
def test_the_model_gets_the_same_settings(trial, case):
    trial.compare(static(trial.tool(int)), {"x": 5}, model_settings=case)


def test_a_timeout_goes_through_a_capabilitys_own_operation(trial):
    settings = {"timeout": httpx.Timeout(60, connect=5)}
    trial.compare(static(trial.tool(int)), {"x": 5}, Recall(), model_settings=settings)


def test_a_timeout_reaches_a_real_sdk(app, llm, client):
    settings = {"timeout": httpx.Timeout(60, connect=5)}
    agent = Agent(
        llm.model, name="a", model_settings=settings, capabilities=[PerdureDurability(app)]
    )

    @app.workflow
    async def ask(ctx: Context) -> str:
        return (await agent.run("Go.")).output

    llm.says("Hello.")
    assert client.start(ask).result() == "Hello."


@each(lock=threading.Lock(), secret={"key": SecretStr("hunter2")})
def test_a_setting_that_cannot_be_stored_is_named(trial, case):
    message = trial.refusal(static(trial.tool(int)), {}, model_settings={"extra_body": case})
    assert "model setting 'extra_body'" in message
    assert "deps" not in message and "hunter2" not in message
