"""A run's page shows what its steps stream, and its custom status."""

import threading
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

from tests.console.browser import shop
from tests.console.browser.parts import button, region

MARKUP = "<img src=x onerror=alert(1)>"


def test_output_appears_while_the_step_runs_and_stays_text(page, runtime, monkeypatch):
    seen = threading.Event()
    monkeypatch.setattr(shop, "spend", lambda seconds: seen.wait())
    runtime.client.options(id="r-1").start(shop.reply, [MARKUP, " and", " more", {"tool": MARKUP}])
    retry = region(page, "#0 write_reply, attempt 2")
    with ThreadPoolExecutor() as worker:
        worker.submit(runtime.advance, 60)
        try:
            page.goto("/#/runs/r-1")
            expect(retry).to_contain_text(MARKUP)
        finally:
            seen.set()

    expect(retry.locator(".streamed")).to_have_text(f'{MARKUP} and more{{"tool":"{MARKUP}"}}')
    expect(region(page, "#0 write_reply").locator(".streamed")).to_have_text(MARKUP)
    expect(region(page, "Custom status")).to_contain_text(MARKUP)
    expect(page.locator("main img")).to_have_count(0)


def test_a_long_stream_is_read_on_request_and_says_what_is_missing(page, runtime, start):
    start("r-2", shop.reply, ["Hello", *["word " * 20_000] * 8, "x" * 300_000, "Goodbye"])
    runtime.advance(60)
    page.goto("/#/runs/r-2")

    expect(button(page, "Read more output")).to_be_visible()
    expect(region(page, "Output")).not_to_contain_text("Goodbye")
    button(page, "Read more output").click()

    expect(region(page, "Output")).to_contain_text("Goodbye")
    expect(region(page, "Output").locator(".warning")).to_contain_text("Output is missing here.")
