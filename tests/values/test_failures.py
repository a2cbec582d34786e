"""A step's exception reaches the same `except` branch, with the same message and fields."""

import asyncio
import json
import subprocess
import sys
import traceback
from dataclasses import dataclass
from decimal import Decimal
from http import HTTPStatus
from threading import Lock
from urllib.error import HTTPError

import pytest
from botocore.exceptions import ClientError
from pydantic import TypeAdapter

from perdure.errors import AttributeNotStored, ErrorInfo, StepFailed, WaitTimeout, WorkflowFailed
from perdure.values.failures import capture, describe, rebuild
from perdure.values.tagged import MAX_VALUE_BYTES, dumps, loads


class Declined(Exception):
    def __init__(self, *, code, reason):
        super().__init__(f"{code}: {reason}")
        self.code, self.reason = code, reason


@dataclass(frozen=True)
class Overdrawn(Exception):
    by: Decimal


class Slotted(ValueError, OSError):
    __slots__ = ("hint", "sizes")

    def __init__(self, sizes):
        super().__init__("no such size")
        self.sizes, self.hint = sizes, None


class Busy(Exception):
    def __init__(self):
        self.lock, self.tries = Lock(), 3

    def __str__(self):
        return f"locked: {self.lock.locked()}"


def raised(action):
    try:
        action()
    except BaseException as error:
        return error
    pytest.fail("nothing was raised")


def back(data):
    return rebuild(data, number=3, name="charge", attempts=2)


def through(error):
    return back(capture(error))


OWN_CLASS = [
    (Declined(code=HTTPStatus.PAYMENT_REQUIRED, reason="x"), ["code", "reason", "args"]),
    (Overdrawn(Decimal("1.10")), ["by"]),
    (Slotted((1, 2)), ["sizes", "hint"]),
    (FileNotFoundError(2, "No such file", "a.txt"), ["errno", "strerror", "filename", "args"]),
    (OSError("plain"), ["errno", "args"]),
    (WaitTimeout("late"), ["args"]),
    (KeyError(("a", 1)), ["args"]),
    (KeyError(Lock()), []),
    (ValueError(), ["args"]),
    (ValueError("\ud83d", 10**40), ["args"]),
    (ValueError(Lock()), []),
    (raised(lambda: Decimal("x")), ["args"]),
    (raised(b"a\xff".decode), ["encoding", "object", "start", "end", "reason"]),
    (raised(lambda: json.loads("{")), ["pos", "doc", "msg"]),
    (raised(lambda: compile("1 +", "a.py", "eval")), ["lineno", "filename", "text"]),
    (raised(lambda: Lock().nothing), ["name"]),
    (subprocess.CalledProcessError(1, ["ls"], b"out"), ["returncode", "cmd", "stdout"]),
    (HTTPError("http://a.test", 404, "Not Found", {}, None), ["code", "reason"]),
    (ClientError({"Error": {"Code": "Throttled"}}, "PutItem"), ["response", "operation_name"]),
    (WorkflowFailed("child failed", ErrorInfo("KeyError", "'a'", "stack", 2)), ["error"]),
]


@pytest.mark.parametrize(("error", "fields"), OWN_CLASS, ids=range(len(OWN_CLASS)))
def test_an_exception_keeps_its_class_message_and_fields(error, fields):
    rebuilt = through(through(error))
    assert type(rebuilt) is type(error)
    assert str(rebuilt) == str(error)
    for name in fields:
        assert repr(getattr(rebuilt, name)) == repr(getattr(error, name))
    assert type(error).__name__ in "".join(traceback.format_exception(rebuilt))


def charge():
    try:
        {}["card"]
    except KeyError as error:
        raise Declined(code=402, reason="x") from error


def test_the_record_and_the_cause_say_where_it_happened():
    data = capture(raised(charge), step=3)
    info, cause = describe(data), back(data).__cause__
    assert (info.type, info.message, info.step) == ("Declined", "402: x", 3)
    assert info.stack.index("KeyError: 'card'") < info.stack.index("Declined: 402: x")
    assert type(cause) is StepFailed
    assert (str(cause), cause.number, cause.name, cause.attempts) == ("402: x", 3, "charge", 2)
    assert cause.stack == info.stack
    workflows = describe(capture(back(data))).stack
    assert "In step 3 (charge)" in workflows
    assert '{}["card"]' in workflows


def test_the_stack_starts_at_the_users_code():
    async def step():
        charge()

    error = raised(lambda: asyncio.run(step()))
    while error.__traceback__.tb_frame.f_globals["__name__"] == __name__:
        error.__traceback__ = error.__traceback__.tb_next
    assert "asyncio" in "".join(traceback.format_exception(error))
    stack = describe(capture(error)).stack
    assert "in step" in stack
    assert "asyncio" not in stack


def test_a_message_that_needs_a_lost_attribute_still_reads_the_same():
    rebuilt = through(through(Busy()))
    assert isinstance(rebuilt, Busy)
    assert (str(rebuilt), rebuilt.tries) == ("locked: False", 3)
    with pytest.raises(AttributeNotStored, match=r"Busy\.lock was not stored"):
        rebuilt.lock.locked()


def test_a_class_that_cannot_be_allocated_is_built_from_its_errors():
    error = raised(lambda: TypeAdapter(int).validate_python("x"))
    assert (type(through(error)), str(through(error))) == (type(error), str(error))


def test_an_argument_that_was_not_stored_leaves_the_others_in_place():
    error = ValueError("held", Lock())
    rebuilt = through(through(error))
    assert (str(rebuilt), rebuilt.args[0]) == (str(error), "held")
    for lock in (rebuilt.args[1], through(KeyError(Lock())).args[0]):
        with pytest.raises(AttributeNotStored):
            lock.locked()


def test_a_local_class_is_found_and_the_newest_wins():
    def define():
        class Local(LookupError):
            pass

        return Local

    old, new = define(), define()
    assert type(through(old("x"))) is new


def test_a_record_cannot_import_or_call_anything():
    record = loads(capture(KeyError("x")))
    strangers = [["this", "s"], ["builtins", "print"], ["builtins", "SystemExit"], ["gone", "X"]]
    record["classes"][:1] = strangers
    rebuilt = back(dumps(record))
    assert (type(rebuilt), str(rebuilt)) == (LookupError, "'x'")
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    "error", [StopIteration(1), StopAsyncIteration(), SystemExit(3), asyncio.CancelledError()]
)
def test_what_a_workflow_could_not_catch_arrives_as_step_failed(error):
    rebuilt = through(error)
    assert type(rebuilt) is StepFailed
    assert (rebuilt.number, rebuilt.name) == (3, "charge")
    assert str(rebuilt).startswith(type(error).__name__)


def test_a_group_keeps_its_members_and_notes():
    inner = ExceptionGroup("inner", [Declined(code=1, reason="x")])
    group = ExceptionGroup("outer", [KeyError("a"), inner])
    group.add_note("while paying")
    rebuilt = through(group)
    assert (repr(rebuilt), rebuilt.__notes__) == (repr(group), ["while paying"])
    declined = rebuilt.subgroup(Declined).exceptions[0].exceptions[0]
    assert (declined.code, declined.__cause__.number) == (1, 3)
    assert "Declined: 1: x" in rebuilt.__cause__.stack


def test_capturing_survives_broken_and_circular_exceptions():
    class Broken(Exception):
        def __str__(self):
            raise RuntimeError

    error = Broken()
    error.loop = [error, vars(error)]
    error.__context__ = ValueError()
    error.__context__.__context__ = error
    assert describe(capture(error)).type == "Broken"
    assert isinstance(through(error), Broken)

    group = ValueError("core")
    for _ in range(2000):
        group = ExceptionGroup("layer", [group, group])
    assert str(through(group)) == "layer (2 sub-exceptions)"


def test_a_large_message_is_stored_whole_and_once():
    error = RuntimeError("x" * 5 * 2**20)
    error.detail = str(error)
    data = capture(error)
    assert len(data) < 5 * 2**20 + 4096
    assert back(data).args == (back(data).detail,) == error.args


def test_a_message_past_the_limit_is_trimmed_and_keeps_its_class():
    error = Declined(code=402, reason="é" * 17 * 2**20)
    for whole in (error, ExceptionGroup("both", [error, error])):
        data = capture(whole)
        assert len(data) <= MAX_VALUE_BYTES
        rebuilt = back(data) if whole is error else back(data).exceptions[0]
        assert (type(rebuilt), rebuilt.code) == (Declined, 402)
        assert str(rebuilt).endswith("é... (trimmed)")
