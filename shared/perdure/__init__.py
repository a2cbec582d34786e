"""Perdure: durable workflows for Python, on Lambda, DynamoDB and SQS."""

import importlib
from typing import TYPE_CHECKING

from perdure.errors import (
    AttributeNotStored,
    ConditionFailed,
    DefinitionError,
    ErrorInfo,
    EventClosed,
    EventError,
    EventNotFound,
    InvalidArguments,
    InvalidRequest,
    InvalidValue,
    JournalMismatch,
    LimitExceeded,
    NonRetryableError,
    NotDeterministic,
    NotResumable,
    PerdureError,
    Question,
    ResumeUnsafe,
    RetryAfter,
    RunawayWorkflow,
    ScheduleNotFound,
    StepFailed,
    StepLost,
    StepNotFound,
    Unavailable,
    UnknownFunction,
    ValueTooLarge,
    WaitTimeout,
    WorkflowCanceled,
    WorkflowConflict,
    WorkflowFailed,
    WorkflowNotFound,
    WorkflowNotRunning,
    WorkflowStalled,
    WorkflowStillRunning,
    WorkflowTimeout,
)
from perdure.model.policies import Guard, Pool, Retry
from perdure.model.records import State, StepKind, StepState
from perdure.replay.context import Context, current_context
from perdure.sdk.app import App
from perdure.sdk.current import CurrentStep, current_step
from perdure.sdk.event import Event
from perdure.sdk.transaction import Transaction
from perdure.sdk.transient import is_transient
from perdure.sdk.views import (
    BulkResult,
    CheckReport,
    Chunk,
    Completion,
    CompletionFailure,
    HistoryEntry,
    Page,
    PoolStatus,
    ResumePlan,
    ScheduleStatus,
    Status,
    StepInfo,
    StreamPage,
    WaitReason,
)

if TYPE_CHECKING:
    from perdure.client.async_client import AsyncClient
    from perdure.client.client import Client
    from perdure.client.handle import AsyncHandle, Handle

__all__ = [
    "App",
    "AsyncClient",
    "AsyncHandle",
    "AttributeNotStored",
    "BulkResult",
    "CheckReport",
    "Chunk",
    "Client",
    "Completion",
    "CompletionFailure",
    "ConditionFailed",
    "Context",
    "CurrentStep",
    "DefinitionError",
    "ErrorInfo",
    "Event",
    "EventClosed",
    "EventError",
    "EventNotFound",
    "Guard",
    "Handle",
    "HistoryEntry",
    "InvalidArguments",
    "InvalidRequest",
    "InvalidValue",
    "JournalMismatch",
    "LimitExceeded",
    "NonRetryableError",
    "NotDeterministic",
    "NotResumable",
    "Page",
    "PerdureError",
    "Pool",
    "PoolStatus",
    "Question",
    "ResumePlan",
    "ResumeUnsafe",
    "Retry",
    "RetryAfter",
    "RunawayWorkflow",
    "ScheduleNotFound",
    "ScheduleStatus",
    "State",
    "Status",
    "StepFailed",
    "StepInfo",
    "StepKind",
    "StepLost",
    "StepNotFound",
    "StepState",
    "StreamPage",
    "Transaction",
    "Unavailable",
    "UnknownFunction",
    "ValueTooLarge",
    "WaitReason",
    "WaitTimeout",
    "WorkflowCanceled",
    "WorkflowConflict",
    "WorkflowFailed",
    "WorkflowNotFound",
    "WorkflowNotRunning",
    "WorkflowStalled",
    "WorkflowStillRunning",
    "WorkflowTimeout",
    "current_context",
    "current_step",
    "is_transient",
]

_CLIENT_MODULES = {
    "AsyncClient": "async_client",
    "AsyncHandle": "handle",
    "Client": "client",
    "Handle": "handle",
}

if not TYPE_CHECKING:  # or type checkers would accept any name

    def __getattr__(name: str) -> object:
        """The client loads on demand, since it loads boto3."""
        if name not in _CLIENT_MODULES:
            raise AttributeError(f"module 'perdure' has no attribute {name!r}")
        return getattr(importlib.import_module(f"perdure.client.{_CLIENT_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
