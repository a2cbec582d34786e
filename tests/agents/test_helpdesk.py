"""A copy of the example's folder, started as its README says, and driven through HTTP.

One test takes the tour in Chromium, which must be on PATH.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from tests.agents.llm import Anthropic
from tests.console.browser.chromium import chromium
from tests.libraries.provider import API_KEY

EXAMPLE = Path(__file__).parents[2] / "examples" / "helpdesk"
PATIENCE = 300  # seconds. It only ends a test that would hang.


@contextmanager
def helpdesk(folder, **settings):
    shutil.copytree(EXAMPLE, folder / "helpdesk")
    own = ("OPENAI_", "ANTHROPIC_", "HELPDESK_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(own)}
    with subprocess.Popen(
        [sys.executable, "-m", "helpdesk", "--port", "0"],
        cwd=folder,
        env={**environment, "no_proxy": "127.0.0.1", **settings},
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            url = next(
                found[1] for line in process.stdout if (found := re.match("Open (.+)", line))
            )
            with httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False) as http:
                yield http
        finally:
            process.terminate()
            process.communicate()


def ask(http, question):
    reply = http.post("/tickets", json={"question": question})
    assert reply.is_success, reply.text
    return reply.json()["id"]


def until(http, id, is_ready):
    deadline = time.monotonic() + PATIENCE
    while not is_ready(ticket := http.get(f"/tickets/{id}").json()):
        assert time.monotonic() < deadline, ticket
        time.sleep(0.1)
    return ticket


def state(wanted):
    return lambda ticket: ticket["state"] == wanted


def tokens(http, id, after=None):
    """Each token's cursor and text, as a browser gets them."""
    headers = {"last-event-id": after} if after else {}
    with http.stream("GET", f"/tickets/{id}/tokens", headers=headers) as events:
        lines = events.iter_lines()
        for line in lines:
            if line.startswith("id: "):
                yield line[4:], json.loads(next(lines).removeprefix("data: "))["text"]


def test_an_approval_two_outages_and_nothing_is_paid_twice(tmp_path):
    with helpdesk(tmp_path) as http:
        assert "<h1>Helpdesk</h1>" in http.get("/").text
        assert "STAND-IN" in http.get("/stand-in/").json()["model"]
        id = ask(http, "Order 81 is broken.")

        # Tokens arrive while the ticket cannot yet have ended.
        live = tokens(http, id)
        assert next(live)[1] == "Let"
        approval = until(http, id, lambda ticket: ticket["approval"])["approval"]
        assert (approval["tool"], approval["arguments"]) == ("refund_order", {"order": 81})

        http.put("/stand-in/down", json=["shop", "model"])
        answer = {"id": approval["id"], "approved": True}
        assert [http.post("/approvals", json=answer).status_code for _ in range(2)] == [204, 409]
        assert "/orders/81/refund" in until(http, id, state("failed"))["error"]
        *_, (cursor, last_word) = live
        assert last_word == " refund."

        http.put("/stand-in/down", json=["model"])
        http.post(f"/tickets/{id}/resume").raise_for_status()
        assert "The model is down" in until(http, id, state("failed"))["error"]

        http.put("/stand-in/down", json=[])
        http.post(f"/tickets/{id}/resume").raise_for_status()
        rest = "".join(text for _, text in tokens(http, id, cursor))

        assert rest == "Your refund of 29.90 is on its way."
        assert until(http, id, state("completed"))["answer"] == rest
        assert http.get("/stand-in/").json()["bill"] == {"model_requests": 3, "refunds": 1}
        assert http.get("/tickets/unknown/tokens").status_code == 404


def test_the_readmes_tour_in_a_browser(tmp_path):
    said = [
        "Let me look at that order.",
        "I am sorry about the kettle. I will ask for a refund.",
        "Your refund of 29.90 is on its way.",
    ]
    wait = {"timeout": PATIENCE * 1000}
    with helpdesk(tmp_path) as http, chromium() as browser:
        page, errors = browser.new_page(), []
        page.set_default_timeout(**wait)
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(str(http.base_url))
        replies, outage = page.locator("#reply p"), page.get_by_label("the shop")

        page.get_by_role("button", name="Ask").click()
        expect(replies).to_have_text(said[:2], **wait)
        with page.expect_response("**/stand-in/down"):
            outage.check()
        page.get_by_role("button", name="Approve").click()
        expect(page.locator("#failure")).to_contain_text("503", **wait)

        page.reload()
        expect(outage).to_be_checked(**wait)
        with page.expect_response("**/stand-in/down"):
            outage.uncheck()
        page.get_by_role("button", name="Resume").click()

        expect(replies).to_have_text(said, **wait)
        expect(page.locator("#bill")).to_contain_text("Model requests: 3. Refunds: 1.", **wait)
        assert errors == []


@pytest.mark.parametrize("vendor", [Anthropic])
def test_the_usual_variables_choose_a_provider_and_a_denial_pays_nothing(tmp_path, llm):
    llm.calls(("refund_order", {"order": 81}))
    llm.says("I may not.")
    with helpdesk(tmp_path, ANTHROPIC_API_KEY=API_KEY, ANTHROPIC_BASE_URL=llm.provider.url) as http:
        id = ask(http, "Refund order 81.")
        approval = until(http, id, lambda ticket: ticket["approval"])["approval"]
        http.post("/approvals", json={"id": approval["id"], "approved": False})

        assert until(http, id, state("completed"))["answer"] == "I may not."
        assert "It was not approved." in str(llm.requests[-1])
        assert http.get("/stand-in/").json()["bill"] == {"model_requests": 0, "refunds": 0}
