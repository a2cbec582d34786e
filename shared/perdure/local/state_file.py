"""The dev server's state file. It is replaced whole or not at all, and never if it was not read."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from perdure.errors import InvalidRequest, PerdureError
from perdure.local import state
from perdure.local.account import Account
from perdure.local.triggers import Triggers
from perdure.model import topology
from perdure.model.clock import Millis
from perdure.model.records import StepState


class StateFile:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Two servers on one file would each overwrite the other's runs."""
        with self._explained():
            if self.path.exists() and not self.path.is_file():
                raise InvalidRequest("It is not a file.")
            self.path.parent.mkdir(parents=True, exist_ok=True)
            try:
                lock = filelock.FileLock(self._beside("lock")).acquire(blocking=False)
            except filelock.Timeout:
                raise InvalidRequest("Another dev server is using it.") from None
        try:
            with lock:
                yield
        finally:
            self._beside("lock").unlink(missing_ok=True)

    def load(self, account: Account, triggers: Triggers, now: Millis) -> int:
        """Returns the number of workflows. A file that is missing or empty has none."""
        with self._explained():
            if not self.path.exists() or not (data := self.path.read_bytes()):
                return 0
            saved = state.parse(data)
            try:
                _expire_claims(saved, now)
                state.restore(saved, account, triggers, now)
            except Exception as error:  # moto and botocore refuse a bad row in many ways
                raise InvalidRequest(f"It is damaged: {error!r:.200}.") from error
            return len(saved.rows[topology.WORKFLOWS.name])

    def save(self, account: Account, triggers: Triggers, now: Millis) -> None:
        data = state.capture(account, triggers, now).model_dump_json().encode()
        draft = self._beside("draft")
        with self._explained():
            try:
                # It holds users' values, so it is theirs alone to read.
                with open(draft, "wb", opener=lambda name, how: os.open(name, how, 0o600)) as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                draft.replace(self.path)
            finally:
                draft.unlink(missing_ok=True)

    def _beside(self, suffix: str) -> Path:
        return self.path.with_name(f".{self.path.name}.{suffix}")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, PerdureError) as error:
            reason = f"{error.strerror}." if isinstance(error, OSError) else error
            raise InvalidRequest(
                f"Cannot keep the runs in {self.path}. {reason} It was left as it is."
            ) from error


def _expire_claims(saved: state.State, now: Millis) -> None:
    """Their workers ended with the last server, so nobody need wait for their timeouts."""
    orphaned = set()
    for step in saved.rows[topology.STEPS.name]:
        if step.get("state") == {"S": StepState.RUNNING} and "claimed_at" in step:
            del step["claimed_at"]
            orphaned.add(step["run"]["S"])
    for workflow in saved.rows[topology.WORKFLOWS.name]:
        if workflow["run"]["S"] in orphaned and "patrol_at" in workflow:
            workflow["patrol_at"] = workflow["due_at"] = {"N": str(now)}
