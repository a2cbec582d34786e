"""Runs the whole example on this machine: the dev server, the web server and the stand-ins."""

from __future__ import annotations

import argparse
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import uvicorn

from . import stand_ins

STAND_IN = "openai-chat:stand-in"
MODELS = {
    "OPENAI_API_KEY": "openai:gpt-5.6-luna",
    "ANTHROPIC_API_KEY": "anthropic:claude-haiku-5-5",
}


def choose_model(url: str) -> dict[str, str]:
    """The agent's environment: the model named, or else one that has a key, or the stand-in."""
    with_a_key = (model for key, model in MODELS.items() if os.environ.get(key))
    if model := os.environ.get("HELPDESK_MODEL") or next(with_a_key, None):
        return {"HELPDESK_MODEL": model}
    return {
        "HELPDESK_MODEL": STAND_IN,
        "OPENAI_BASE_URL": f"{url}/stand-in/v1",
        "OPENAI_API_KEY": "none",
    }


@contextmanager
def dev_server(settings: dict[str, str]) -> Iterator[str]:
    """Runs `perdure dev` on a free port, and gives its address."""
    command = [sys.executable, "-um", "perdure", "dev", f"{__package__}.agent:app", "--port", "0"]
    environment = os.environ | settings
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as dev:
        assert dev.stdout is not None
        try:
            if (serving := next((line for line in dev.stdout if "Serving" in line), None)) is None:
                sys.exit("The dev server did not start.")
            threading.Thread(target=sys.stdout.writelines, args=[dev.stdout], daemon=True).start()
            yield serving.split()[-1]
        finally:
            dev.terminate()
            dev.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000, help="0 takes a free one")
    port = parser.parse_args().port
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        sys.exit(f"Cannot listen on port {port}: {error}")
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    settings = {"SHOP_URL": f"{url}/stand-in/shop", **choose_model(url)}
    model = settings["HELPDESK_MODEL"]
    label = (
        "a scripted STAND-IN" if model == STAND_IN else f"{model}, which is real and costs money"
    )

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so the dev server is stopped too
    with suppress(KeyboardInterrupt), dev_server(settings) as console:
        os.environ.pop("PERDURE_STACK", None)
        os.environ["PERDURE_URL"] = console
        from .web import api  # which connects to that address

        stand_ins.about.update(model=label, console=console)
        api.mount("/stand-in", stand_ins.api)
        print(f"The model is {label}.\nPerdure's console: {console}\nOpen {url}", flush=True)
        # An open stream of tokens would otherwise hold up Ctrl-C.
        config = uvicorn.Config(api, log_level="warning", timeout_graceful_shutdown=1)
        uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
