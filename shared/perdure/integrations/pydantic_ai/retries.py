"""Which failures of an agent's steps deserve another attempt."""

from __future__ import annotations

from datetime import timedelta

from pydantic_ai.durable_exec import is_non_retryable
from pydantic_ai.exceptions import (
    FallbackExceptionGroup,
    ModelAPIError,
    ModelQuotaExceededError,
    ModelRequestRejectedError,
    RetryModelRequest,
)

from perdure import App, Retry, is_transient

# About a minute in all, after which the run fails and waits for a resume.
MODEL_RETRY = Retry(max_attempts=5, initial_backoff=4)


def model_may_recover(error: BaseException) -> bool | timedelta:
    """The `retry_if` of a model request."""
    if isinstance(error, FallbackExceptionGroup):
        return any(model_may_recover(each) is not False for each in error.exceptions)
    if not isinstance(error, ModelAPIError):
        return is_transient(error)
    if isinstance(error, ModelRequestRejectedError | ModelQuotaExceededError):
        return False
    return timedelta(seconds=error.retry_after) if error.retry_after else True


def may_recover(app: App, error: BaseException) -> bool | timedelta:
    """The `retry_if` of any other step: the app's own, unless the attempt must end the same way."""
    if is_non_retryable(error) or isinstance(error, RetryModelRequest):
        return False
    return True if app.retry_if is None else app.retry_if(error)
