"""Explains why code no longer matches its journal, and what to do about it."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from itertools import islice
from types import FrameType

from perdure.model.records import Step
from perdure.replay.arguments import SHORT_ARGS
from perdure.replay.commands import Call
from perdure.replay.endings import Ending, Failed
from perdure.sdk.app import Definition
from perdure.values import failures
from perdure.values.tagged import dumps, loads

_LIBRARIES = {"perdure", "perdure_functions", *sys.stdlib_module_names}

WAY_OUT = (
    "Deploy the earlier code, guard the change with ctx.patched(), or restart the workflow from "
    "that step."
)


def reason(step: Step, workflow: Definition | None, instead: str | Call, way_out: str) -> str:
    """What was recorded, what the code did instead and where, and the way out."""
    where = None
    if isinstance(instead, Call):
        is_subtle = step.digest is None and _plain(step.args[1:]) == _plain(instead.args)
        is_subtle = is_subtle and step.name == instead.name
        where, instead = _calling_line(), f"asked for {_describe_call(instead)}"
        instead += ", which differ in a class or in which fields are set" if is_subtle else ""
    if where is None and workflow is not None:
        code = workflow.function.__code__
        where = f"{workflow.name} at {os.path.basename(code.co_filename)}:{code.co_firstlineno}"
    recorded = f"step {step.number} was {_describe_step(step)}"
    return f"{recorded}, but {where or 'the code'} {instead}. {way_out}"


def may_be(step: Step, call: Call | None) -> str:
    """Why a kept step is in doubt: this call cannot be told from it, or none will be like it."""
    if call is None:
        return f"was {_describe_step(step)}, which today's code does not go on to ask for"
    return (
        f"was {_describe_step(step)}, and {_calling_line() or 'the code'} now asks for "
        f"{_describe_call(call)}, which may or may not be the same call"
    )


def instead(ending: Ending | None) -> str:
    """What the code did in place of a recorded call that it never made."""
    match ending:
        case None:
            return "no longer asks for it"
        case Failed(error=error):
            info = failures.describe(error)
            return f"raised {info.type} ({info.message:.300}) before that"
        case _:
            return "returned before that"


def _describe_step(step: Step) -> str:
    shown = _plain(step.args[1:]).decode() if step.digest is None else "(long)"
    return f'the {step.kind} "{step.name}" with arguments {shown}'


def _describe_call(call: Call) -> str:
    args = _plain(call.args)
    shown = args[:SHORT_ARGS].decode(errors="replace")
    more = "..." if len(args) > SHORT_ARGS else ""
    return f'the {call.kind} "{call.name or call.wait.event_id}" with arguments {shown}{more}'


def _plain(args: bytes) -> bytes:
    """Without the notes on which fields are set, and on classes."""
    return dumps(loads(args))


def _is_library(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    # A NamedTuple's constructor is generated, in a namespace of its own.
    return package in _LIBRARIES or package.startswith("namedtuple_")


def own_lines(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The first few lines that are the user's own."""
    own = ((frame.f_code.co_filename, line) for frame, line in frames if not _is_library(frame))
    return " -> ".join(f"{os.path.basename(path)}:{line}" for path, line in islice(own, 6))


def _calling_line() -> str | None:
    """The innermost line of workflow code on the stack, which ends at the event loop."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_qualname != "Loop.drain":
        if line := own_lines([(frame, frame.f_lineno)]):
            return line
        frame = frame.f_back
    return None
