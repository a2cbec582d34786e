"""The dev server: a whole deployment on loopback, whose runs outlive each edit of the code."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from perdure import console
from perdure.client.client import Client
from perdure.client.place import DEV_PORT
from perdure.client.remote import with_large_replies
from perdure.errors import DefinitionError, PerdureError, Unavailable
from perdure.local import gateway
from perdure.local.account import Account, Call, Reply, mocked_account
from perdure.local.dispatcher import Dispatcher
from perdure.local.functions import Functions
from perdure.local.moto_patches.passthrough import checked_services
from perdure.local.narration import Narrator
from perdure.local.real_time import Pump
from perdure.local.reloading import UserCode
from perdure.local.state_file import StateFile
from perdure.local.triggers import Triggers
from perdure.model.clock import Clock
from perdure.model.policies import MAX_PARALLELISM, check_count
from perdure.model.topology import FunctionName

# All in seconds. The graces are for running steps to end in.
_TICK = 0.1
_SAVE_GAP = 1.0
_RELOAD_GRACE = 0.5
_EXIT_GRACE = 3.0
# Everything waits while the state is read, so a large one is saved less often.
_SAVE_SHARE = 0.05
_READS = ("Get", "BatchGet", "Query", "List")


def run(
    reference: str,
    *,
    port: int = DEV_PORT,
    state: Path | None = None,
    workers: int = 8,
    passthrough: Iterable[str] = (),
    say: Callable[[str], None] = print,
) -> None:
    """Serve the app `package.module:app` until Ctrl-C or SIGTERM. Port 0 takes a free one.

    `state` is a file that keeps the runs. `workers` is how many steps may run at once.
    The app's own calls to the services in `passthrough` skip the mock.
    """
    check_count(workers, "workers", 1, MAX_PARALLELISM)
    real_services = checked_services(passthrough)
    file = None if state is None else StateFile(state)
    with suppress(KeyboardInterrupt), _ended_by_signals(), ExitStack() as stack:
        if file is not None:
            stack.enter_context(file.locked())
        code = UserCode(reference)
        mocks = stack.enter_context(ExitStack())
        account = mocks.enter_context(mocked_account(real_services))
        stack.enter_context(code.tracked())
        local = _Deployment(account, code, file, workers, say)
        server = stack.enter_context(console.make_server(local.site(), port))
        local.save()  # to refuse now a file that cannot be written
        try:
            threading.Thread(target=server.serve_forever, args=[_TICK], daemon=True).start()
            local.serve(reference, server.url)
        finally:
            # A second Ctrl-C ends the wait, and the runs are still saved.
            with suppress(KeyboardInterrupt):
                local.stop()
                server.shutdown()
            if local.pump.busy():
                threading.Thread(target=_hold, args=[mocks.pop_all()], daemon=True).start()
            local.save()


def _hold(_mocks: ExitStack) -> None:
    """Keep the mocks in place for good, so that a step that outlives its server cannot reach AWS.

    Unlike a global, a waiting thread's arguments are not finalized as the interpreter shuts down.
    """
    threading.Event().wait()


class _Deployment:
    def __init__(
        self,
        account: Account,
        code: UserCode,
        file: StateFile | None,
        workers: int,
        say: Callable[[str], None],
    ) -> None:
        self._account, self._code, self._file = account, code, file
        self._clock = Clock()
        self._narrator = Narrator(say, lambda id: self._client.status(id).error)
        self._triggers = Triggers(account, hold_alarms=True)
        self._is_stopping = self._is_unsaved = False
        self._save_at = 0.0
        self._problems: dict[str, str | None] = {"load": None, "save": None}
        with code.loaded() as app:
            self._triggers.deploy(app.pools.values())
        self._kept = file.load(account, self._triggers, self._clock.now()) if file else 0
        self._functions = Functions(
            account,
            app,
            clock=self._clock,
            write=self._narrator.write,
            # A workflow that was blocked before a restart is only woken by a release that is new.
            first_release=self._clock.now(),
        )
        invoke = with_large_replies(partial(self._request, "invoke"), lambda: account.client("s3"))
        self._client = Client(invoke)
        dispatcher = Dispatcher(self._triggers, self._functions, self._clock, workers)
        self.pump = Pump(dispatcher, self._functions)
        account.interceptors.append(self._watch)

    def site(self) -> WSGIApplication:
        api = console.guard(gateway.wsgi(partial(self._request, "api")))
        pages = console.wsgi(self._client, lambda: "\n".join(filter(None, self._problems.values())))

        def app(environ: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
            if not environ["PATH_INFO"].startswith("/api/"):
                return pages(environ, respond)
            return api({**environ, "PATH_INFO": environ["PATH_INFO"].removeprefix("/api")}, respond)

        return app

    def serve(self, reference: str, url: str) -> None:
        keeping = "Runs last until Ctrl-C; --state FILE keeps them."
        if self._file is not None:
            keeping = f"Runs are kept in {self._file.path}, which had {self._kept:,}."
        aws = "Every AWS service is mocked; --passthrough SERVICE lets calls reach a real one."
        if real := ", ".join(sorted(self._account.real_services)):
            aws = f"Real, with your AWS credentials: {real}. Every other service is mocked."
        self._narrator.say(
            f"Serving {reference} at {url}",
            f"The console is there, and the HTTP API is under {url}/api/",
            f"Saving a file reloads the code. {keeping}",
            aws,
        )
        self._create_tables()
        self.pump.start()
        while True:
            time.sleep(_TICK)
            if self._code.has_changed():
                self._reload()
            if self._is_unsaved and time.monotonic() >= self._save_at:
                self._save_periodically()

    def stop(self) -> None:
        self._is_stopping = True
        self.pump.stop(_EXIT_GRACE)
        if self.pump.busy():
            self._narrator.note("Steps were still running. Each has lost an attempt.")
        self._functions.close()

    def save(self) -> None:
        if self._file is not None:
            self._file.save(self._account, self._triggers, self._clock.now())

    def _save_periodically(self) -> None:
        """Only these saves set the pace. The one at start-up is slow, since it makes clients."""
        began, self._is_unsaved = time.monotonic(), False
        try:
            self.save()
        except PerdureError as error:
            self._is_unsaved = True
            self._complain("save", str(error))
        else:
            self._problems["save"] = None
        now = time.monotonic()
        self._save_at = now + max(_SAVE_GAP, (now - began) / _SAVE_SHARE)

    def _reload(self) -> None:
        # Old code must take no turn on new modules: its `except` would miss their exceptions.
        with self.pump.paused(_RELOAD_GRACE):
            try:
                with self._code.loaded() as app:
                    self._triggers.deploy(app.pools.values())
            except DefinitionError as error:
                self._complain("load", str(error), "The code from before goes on.")
                return
            self._create_tables()
            self._functions.deploy(app)
        self._problems["load"] = None
        self._narrator.note("Reloaded the code.")

    def _create_tables(self) -> None:
        if "dynamodb" in self._account.real_services:
            return
        for model in self._code.models():
            try:
                created = self._account.create_tables(model)
            except Exception as error:  # PynamoDB meets a faulty model with all kinds of error
                self._narrator.note(f"Cannot create the table of {model.__name__}: {error}")
            else:
                for name in created:
                    self._narrator.note(f"Created the table {name}.")

    def _complain(self, about: str, problem: str, *details: str) -> None:
        """Say it once in the terminal, and in the console for as long as it lasts."""
        before, self._problems[about] = self._problems[about], "\n".join([problem, *details])
        if self._problems[about] != before:
            self._narrator.note(problem, *details)

    def _request(self, function: FunctionName, payload: dict[str, Any]) -> dict[str, Any]:
        if self._is_stopping:  # what it did might not be saved
            raise Unavailable("The dev server is stopping.")
        return dict(self._functions.request(function, payload))

    def _watch(self, call: Call, proceed: Callable[[], Reply]) -> Reply:
        reply = proceed()
        if not call.operation.startswith(_READS):
            self._is_unsaved = True
        return reply


@contextmanager
def _ended_by_signals() -> Iterator[None]:
    """SIGTERM, and the closing of the terminal, act as Ctrl-C does."""
    with ExitStack() as stack:
        for name in ("SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)
            # Under nohup, SIGHUP is ignored already.
            if number is not None and signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, signal.default_int_handler)
                stack.callback(signal.signal, number, signal.SIG_DFL)
        yield
