"""Each dialog does what it says, once, and each page says when it cannot be believed."""

import pytest
from playwright.sync_api import expect

from perdure import App, Pool
from perdure.console import wsgi
from tests.console.browser import shop
from tests.console.browser.parts import button, confirm, expect_state, refusal, region, rows
from tests.console.serving import serving


def block(runtime, id):
    changed = App()

    @changed.workflow
    async def approval(ctx) -> int:
        await ctx.sleep(1)
        return 0

    runtime.deploy(changed)
    runtime.client.send_event(id, "wake")
    runtime.run_until_idle()


def test_no_cleanup_is_promised_to_a_blocked_run(page, runtime, start):
    handle = start("a-1", shop.approval)
    page.goto("/#/runs/a-1")
    button(page, "Cancel").click()
    page.get_by_label("Gracefully").check()
    block(runtime, "a-1")
    refusal(page, "Cancel the run", "Nothing was done. It is blocked")
    assert handle.status().state == "blocked"

    page.keyboard.press("Escape")
    button(page, "Cancel").click()
    expect(page.get_by_role("dialog")).to_contain_text("its cleanup steps cannot run")
    expect(page.get_by_label("Gracefully")).to_have_count(0)


def test_a_pending_cancel_is_shown_and_is_not_undone_unasked(page, runtime, start):
    handle = start("a-1", shop.approval)
    runtime.client.cancel("a-1", graceful=True)
    block(runtime, "a-1")
    page.goto("/#/runs/a-1")
    expect(page.locator(".title .badge")).to_have_text(["blocked", "canceling"])
    for label, verb in (("Keep or rerun step 0", "Resume"), ("Restart from step 0", "Restart")):
        page.keyboard.press("Escape")
        button(page, label).click()
        button(page.get_by_role("dialog"), verb).click()
        expect(page.get_by_label("A graceful cancel is pending")).to_be_focused()
    assert handle.status().cancel_requested
    page.get_by_label("A graceful cancel is pending").check()
    confirm(page, "Restart")
    assert handle.result() == 0


def test_a_child_that_is_canceled_with_its_parent_is_not_shown_as_failed(page, runtime, start):
    start("s-1", shop.supervise)
    runtime.client.cancel("s-1", graceful=True)
    runtime.run_until_idle()
    page.goto("/#/runs/s-1")
    expect(rows(page).first.get_by_role("img")).to_have_accessible_name("canceled")
    button(page, "Cancel").click()
    expect(page.get_by_role("dialog")).to_contain_text("the rest of its cleanup does not run")


def test_a_timeout_is_shown_before_during_and_after_its_cleanup(page, runtime, start):
    start("s-1", shop.supervise, timeout=7200)
    page.clock.set_fixed_time(runtime.now())
    page.goto("/#/runs/s-1")
    expect(page.locator(".facts").first).to_contain_text("Timeoutin 2h")
    runtime.advance(7201)
    expect(page.locator(".title .badge")).to_have_text(["running", "canceling"])
    runtime.client.send_event("s-1", "tidied")
    runtime.run_until_idle()
    expect(region(page, "Diagnosis")).to_contain_text("Failed at its timeout")
    runtime.client.resume("s-1", force=True)
    expect_state(page, "running")


def test_unpausing_offers_the_limit_from_before_the_pause(page, runtime):
    runtime.client.configure("carrier", 2)
    page.goto("/#/pools")
    button(page, "Pause: carrier").click()
    confirm(page, "Pause")
    page.reload()
    button(page, "Unpause: carrier").click()
    expect(page.get_by_label("Steps at once")).to_have_value("2")
    confirm(page, "Set the limit")
    expect(page.get_by_role("row", name="carrier")).to_contain_text("2 (declared 5)")


def test_unpausing_to_the_declared_limit_leaves_the_code_in_charge(page, runtime):
    runtime.client.configure("carrier", 0)
    page.goto("/#/pools")
    button(page, "Unpause: carrier").click()
    confirm(page, "Set the limit")
    runtime.deploy(App(pools=[Pool("carrier", max_parallelism=7)]))
    expect(page.get_by_role("row", name="carrier").get_by_role("cell").nth(1)).to_have_text("7")


def test_a_pause_that_a_step_asked_for_is_shown_with_no_false_remedy(page, start):
    start("t-1", shop.throttled)
    page.goto("/#/pools")
    expect(page.get_by_role("row", name="carrier")).to_contain_text("paused by a RetryAfter")
    start("r-1", shop.refunding, "ada")
    page.goto("/#/runs/r-1")
    expect(region(page, "Diagnosis")).to_contain_text("paused by a RetryAfter")
    expect(button(page, "Unpause: carrier")).to_have_count(0)


def test_a_fork_whose_reply_is_lost_is_one_run_that_leads_to_its_source(
    page, runtime, fail, lose_reply
):
    fail("r-1", shop.refunding)
    page.goto("/#/runs/r-1")
    button(page, "Restart").click()
    expect(page.get_by_label("From step")).to_have_value("1")
    page.get_by_label("Do it in a new run").check()
    lose_reply("fork")
    refusal(page, "Restart", "may have taken effect")
    confirm(page, "Restart")
    assert len(runtime.client.list_workflows().items) == 2
    expect(page.locator(".facts").first).to_contain_text("Forked fromr-1")
    page.get_by_role("link", name="r-1").click()
    expect_state(page, "failed")


@pytest.mark.parametrize("verb", ["Restart", "Resume"])
def test_a_rewind_whose_reply_is_lost_happens_once(page, runtime, fail, outages, lose_reply, verb):
    handle = fail("o-1")
    outages.add("carrier")
    page.goto("/#/runs/o-1")
    button(page, verb).click()
    expect(button(page.get_by_role("dialog"), verb)).to_be_enabled()
    lose_reply(verb.lower())
    refusal(page, verb, "may have taken effect")
    runtime.advance(60)
    refusal(page, verb, "since this dialog opened")
    assert (handle.status().state, handle.status().generation) == ("failed", 1)


def test_restart_on_a_completed_run_drops_nothing_unasked(page, start):
    start("r-1", shop.refunding, "ada")
    page.goto("/#/runs/r-1?step=0")
    expect(region(page, "Step")).to_contain_text("#0 charge")
    button(page, "Restart").click()
    expect(page.get_by_label("From step")).to_have_value("")


def test_a_failed_on_complete_is_shown_with_its_run(page, runtime, start, outages):
    outages.add("mail")
    start("r-1", shop.reserve, "kettle", on_complete=shop.notify)
    outages.clear()
    page.goto("/#/runs/r-1")
    panel = region(page, "Failed on_complete")
    expect(panel).to_contain_text("mail service")
    panel.get_by_role("link", name="notify").click()
    button(page, "Resume").click()
    expect(page.get_by_role("dialog")).to_have_accessible_name("Run notify again for r-1")
    page.keyboard.press("Escape")
    page.get_by_role("link", name="r-1").click()

    button(panel, "Dismiss: r-1").click()
    runtime.client.resume(runtime.client.status("r-1").completion_failures[0].id)
    refusal(page, "Dismiss", "is running again")
    expect(panel).to_have_count(0)


def test_a_server_that_hangs_is_reported_until_it_answers(page, start):
    start("a-1", shop.approval)
    held = []
    page.clock.install()
    page.goto("/#/runs/a-1")
    expect(rows(page)).to_have_count(1)
    page.route("**/invoke", lambda route: held.append(route))
    with page.expect_request("**/invoke"):
        page.clock.fast_forward(20_000)
    page.clock.fast_forward(11_000)
    expect(page.get_by_role("alert")).to_contain_text("not answering")
    page.clock.fast_forward(120_000)
    expect(page.get_by_role("alert")).to_contain_text("Is it still running?")
    page.unroute("**/invoke")
    page.clock.fast_forward(20_000)
    expect(page.get_by_role("alert")).to_have_count(0)


def test_the_servers_warning_is_shown_for_as_long_as_it_lasts(page, runtime):
    warnings = [f"Cannot load shop:app: NameError: {shop.MARKUP}"]
    with serving(wsgi(runtime.client, lambda: "".join(warnings))) as server:
        server.daemon_threads = False
        page.goto(server.url)
        expect(page.get_by_role("alert")).to_have_text(warnings)
        warnings.clear()
        expect(page.get_by_role("alert")).to_have_count(0)
        page.close()
