"""An operator finds a run that is stuck, reads why, and moves it on."""

import pytest
from playwright.sync_api import expect

from perdure import App
from tests.console.browser import shop
from tests.console.browser.parts import button, confirm, expect_state, region, rows, steps


def test_a_failed_run_is_found_understood_and_resumed_by_keyboard(page, runtime, start, fail):
    order = fail("o-1")
    start("a-1", shop.approval)
    page.goto("/")
    expect(page.locator("tbody tr")).to_have_count(3)
    press = page.keyboard.press

    def tab_to(control):
        expect(control).to_be_visible()
        for _ in range(20):
            press("Tab")
            if control.evaluate("element => element === document.activeElement"):
                return
        pytest.fail("Tab never reaches it.")

    press("/")
    press("Tab")
    press("ArrowRight")
    press("ArrowRight")
    expect(page.locator("tbody tr")).to_contain_text(["503 Service Unavailable"])
    expect(page.locator("tbody tr")).to_have_count(1)
    tab_to(page.get_by_role("link", name="o-1"))
    press("Enter")
    expect(region(page, "Diagnosis")).to_contain_text("Failed at #7 book_courier after 3 attempts")
    expect(region(page, "Step").locator("pre")).to_contain_text("in book_courier")

    tab_to(steps(page))
    press("ArrowUp")
    press("k")
    expect(region(page, "Result")).to_contain_text("amount: decimal 84.50")
    press("Enter")
    expect(region(page, "Step")).to_be_focused()
    press("Escape")
    expect(steps(page)).to_be_focused()

    page.get_by_role("heading", level=1).focus()
    tab_to(button(page, "Resume"))
    press("Enter")
    expect(page.locator(".plan > li")).to_contain_text(["Keep 7 steps", "1 step#7 book_courier"])
    assert order.status().state == "failed"
    press("Enter")
    expect_state(page, "running")
    assert order.result() == "TRACK-1"
    expect_state(page, "completed")
    expect(rows(page).get_by_role("img", name="completed")).to_have_count(8)
    expect(region(page, "Run's result")).to_contain_text("TRACK-1")
    expect(page.get_by_role("table", name="History")).to_contain_text("ConnectionError")


def test_an_unsafe_resume_needs_consent(page, fail):
    order = fail("o-1", shop.refunding)
    page.goto("/#/runs/o-1")
    button(page, "Resume").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("Discard 1 step#2 refund")
    button(dialog, "Resume").click()
    expect(dialog.get_by_role("checkbox")).to_be_focused()
    assert order.status().state == "failed"
    dialog.get_by_role("checkbox").check()
    confirm(page, "Resume")
    assert order.result() == "TRACK-1"
    expect(rows(page)).to_have_count(2)


def test_restarting_from_a_step_here_or_in_a_new_run(page, runtime, fail):
    order = fail("o-1")
    page.goto("/#/runs/o-1?step=5")
    button(page, "Restart from here").click()
    expect(page.get_by_role("dialog")).to_contain_text("Step 5 and all after it (up to 3 steps)")
    page.get_by_label("Do it in a new run").check()
    confirm(page, "Restart")
    expect_state(page, "running")
    assert order.status().state == "failed"

    page.go_back()
    rows(page).filter(has_text="settle").click()
    button(page, "Restart from here").click()
    confirm(page, "Restart")
    expect(rows(page)).to_have_count(7)
    expect(region(page, "Diagnosis")).to_contain_text("#6 settle: a timer")


def test_a_blocked_run_says_what_no_longer_matches(page, runtime, start):
    handle = start("a-1", shop.approval)
    changed = App()

    @changed.workflow
    async def approval(ctx) -> int:
        await ctx.sleep(1)
        return 0

    runtime.deploy(changed)
    runtime.client.send_event("a-1", "amount", 1)
    runtime.run_until_idle()
    page.goto("/#/runs/a-1")
    expect(region(page, "Diagnosis")).to_contain_text("no longer matches its journal")
    button(page, "Restart from step 0").click()
    confirm(page, "Restart")
    assert handle.result() == 0


def test_an_event_arrives_with_every_digit_and_bad_json_is_kept_to_fix(page, start):
    handle = start("a-1", shop.approval)
    page.goto("/#/runs/a-1")
    expect(region(page, "Diagnosis")).to_contain_text('event "amount" (times out in 2d 23h)')
    button(region(page, "Diagnosis"), "Send event: amount").click()
    value = page.get_by_role("dialog").get_by_label("Value")
    value.fill('1, "op": "cancel"')
    button(page, "Send").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("not JSON")
    expect(value).to_have_value('1, "op": "cancel"')
    value.fill(str(2**64 + 1))
    confirm(page, "Send")
    assert handle.result() == 2**64 + 1
    expect(region(page, "Run's result")).to_contain_text(str(2**64 + 1))


def test_a_wait_for_an_event_id_is_answered_by_that_id(page, start):
    handle = start("l-1", shop.link)
    page.goto("/#/runs/l-1")
    region(page, "Diagnosis").get_by_role("button", name="Send event").click()
    page.get_by_role("dialog").get_by_label("Value").fill("true")
    confirm(page, "Send")
    assert handle.result() is True


def test_a_created_run_is_begun_and_then_canceled_gracefully(page, runtime, start):
    start("a-1", shop.approval, create_only=True)
    page.goto("/#/runs/a-1")
    button(page, "Begin").click()
    confirm(page, "Begin")
    runtime.run_until_idle()
    expect(rows(page)).to_contain_text(["amount"])
    button(page, "Cancel").click()
    page.get_by_label("Gracefully").check()
    confirm(page, "Cancel the run")
    runtime.run_until_idle()
    expect_state(page, "canceled")
    expect(rows(page)).to_contain_text(["amount", "refund"])


def test_a_refusal_is_shown_in_the_dialog(page, runtime, start):
    start("a-1", shop.approval)
    page.goto("/#/runs/a-1")
    button(page, "Cancel").click()
    runtime.client.cleanup("a-1", force=True)
    button(page, "Cancel the run").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("a-1")
    page.keyboard.press("Escape")
    expect(steps(page)).to_be_hidden()


def test_a_paused_pool_is_unpaused_from_the_run_that_waits_for_it(page, runtime, start):
    page.goto("/#/pools")
    button(page, "Pause: carrier").click()
    confirm(page, "Pause")
    expect(page.get_by_role("row", name="carrier")).to_contain_text("paused (declared 5)")
    handle = start("r-1", shop.refunding, "ada")

    page.goto("/#/runs/r-1")
    button(region(page, "Diagnosis"), "Unpause: carrier").click()
    expect(page.get_by_label("Steps at once")).to_have_value("5")
    page.get_by_label("Steps at once").fill("2")
    confirm(page, "Set the limit")
    assert handle.result() == "TRACK-1"
    assert {pool.name: pool.max_parallelism for pool in runtime.client.pools()}["carrier"] == 2


def test_a_failed_on_complete_is_run_again_or_dismissed(page, runtime, start, outages):
    outages.add("mail")
    for id in ("r-1", "r-2"):
        start(id, shop.reserve, "kettle", on_complete=shop.notify)
    outages.clear()
    page.goto("/#/completions")
    expect(page.locator("tbody tr")).to_contain_text(["mail service"] * 2)
    button(page, "Run again: r-1").click()
    expect(page.get_by_role("dialog")).to_have_accessible_name("Run notify again for r-1")
    confirm(page, "Run again")
    runtime.run_until_idle()
    button(page, "Dismiss: r-2").click()
    confirm(page, "Dismiss")
    expect(page.get_by_role("main")).to_contain_text("No on_complete has failed.")
    assert runtime.client.status("r-2").state == "completed"
