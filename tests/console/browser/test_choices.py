"""An operator answers a resume's questions, and makes other choices, beside its plan."""

from decimal import Decimal

import pytest
from playwright.sync_api import expect

from perdure import App
from perdure.testing import LocalRuntime
from tests.cli import doubts
from tests.cli.doubts import fail, ran
from tests.console.browser.parts import button, confirm, region


@pytest.fixture
def runtime(browser):
    with LocalRuntime(doubts.app) as runtime:
        yield runtime


def opened(page, label="Resume"):
    page.goto("/#/runs/w")
    button(page, label).click()
    return page.get_by_role("dialog")


def test_the_plan_follows_the_answers_and_history_shows_them(page, runtime):
    handle = fail(runtime, doubts.publish)
    dialog = opened(page)
    expect(region(page, "Questions")).to_contain_text("#2 indexIt ran after")
    expect(dialog).to_contain_text("Discard 2 steps")

    button(dialog, "Keep all").click()
    expect(dialog).to_contain_text("Keep 3 steps")
    dialog.get_by_role("combobox", name="#2 index").select_option("Run it again")
    expect(dialog).to_contain_text("Keep 2 steps")
    expect(dialog.get_by_role("checkbox")).to_have_count(0)
    confirm(page, "Resume")

    handle.result()
    assert ran == {"b": 1, "index": 1}
    expect(page.get_by_role("table", name="History")).to_contain_text("keep #3; rerun #2")


def test_a_childs_question_is_answered_from_its_parent(page, runtime):
    handle = fail(runtime, doubts.site)
    parent = opened(page).first
    expect(parent).to_contain_text("keep 1 step; rerun #1; discard #2, #3")

    button(parent, "Answer for the child").click()
    child = page.get_by_role("dialog").nth(1)
    button(child, "Run all again").click()
    expect(child.get_by_role("checkbox")).to_have_count(0)
    button(child, "Resume").click()
    expect(button(parent, "Answer for the child")).to_have_count(0)
    confirm(page, "Resume")

    handle.result()
    assert ran == {"b": 1, "index": 1, "notify": 1}


def test_a_run_that_asks_midway_is_answered_on_its_page(page, runtime):
    handle = fail(runtime, doubts.invoices)
    runtime.client.resume("w")
    runtime.run_until_idle()

    dialog = opened(page, "Answer")
    dialog.get_by_role("combobox", name="#1 do").select_option("Keep it")
    expect(dialog.get_by_role("checkbox")).to_have_count(0)
    confirm(page, "Resume")

    handle.result()
    assert ran == {"b": 1}


def test_a_warning_is_heeded(page, runtime):
    handle = fail(runtime, doubts.announce)
    dialog = opened(page)
    expect(dialog).to_contain_text("No step will be rerun")

    dialog.get_by_text("Other choices").click()
    dialog.get_by_label("Also run again").fill("failed")
    expect(dialog).to_contain_text("Rerun 1 step#1 do")
    confirm(page, "Resume")

    handle.result()
    assert ran == {"b": 1}


def test_an_event_and_a_result_are_given_to_a_failed_run(page, runtime):
    handle = fail(runtime, doubts.price)
    dialog = opened(page, "Send event")
    dialog.get_by_label("Name").fill("quantity")
    dialog.get_by_label("Value").fill("1")
    dialog.get_by_label("Send it unchecked").check()
    confirm(page, "Send")

    button(page, "Resume").click()
    dialog.get_by_text("Other choices").click()
    dialog.get_by_role("combobox", name="#0 quote").select_option("Give it a result")
    dialog.get_by_label("Result for #0").fill('"cheap"')
    expect(dialog).to_contain_text("The result for step 0")
    dialog.get_by_label("Result for #0").fill(str(2**64 + 1))
    expect(dialog).to_contain_text("Rerun 0 steps")
    confirm(page, "Resume")

    assert handle.result() == Decimal(2**64 + 1)


def test_a_step_that_a_deploy_has_changed_is_kept(page, runtime):
    def release(memo):
        app = App()

        @app.workflow
        async def flow(ctx):
            await ctx.run(do, "a", memo)
            await ctx.wait_for_event("go")

        @app.action
        def do(label: str, memo: str) -> None:
            ran[label] += 1

        runtime.deploy(app)

    release("old")
    runtime.client.options(id="w").start("flow")
    runtime.run_until_idle()
    ran.clear()
    release("new")
    runtime.client.send_event("w", "go")
    runtime.run_until_idle()

    dialog = opened(page, "Keep or rerun step 0")
    dialog.get_by_role("combobox", name="#0 do").select_option("Keep it")
    expect(dialog.locator(".plan")).to_be_visible()
    confirm(page, "Resume")

    assert (runtime.client.handle("w").result(), ran) == (None, {})
