"""A person starts a run from a form, or from a schedule."""

from datetime import UTC, datetime
from decimal import Decimal

from playwright.sync_api import expect

from perdure import App
from tests.console.browser import shop
from tests.console.browser.parts import button, confirm, expect_state, refusal


def test_a_form_gives_each_parameter_its_exact_value_and_starts_one_run(page, runtime, lose_reply):
    page.goto("/")
    button(page, "Start a run").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Workflow").select_option("invoice")
    expect(dialog).to_contain_text("rate: floatEmpty means 0.2.")
    button(dialog, "Start").click()
    expect(dialog.get_by_label("customer")).to_be_focused()
    typed = {
        "customer": "007\n" + shop.MARKUP,
        "account": str(2**64 + 1),
        "amount": "1.10",
        "verdict": '{"approved": "perhaps"}',
        "*notes": '["a"]',
        "**extras": '{"constructor": 1}',
    }
    for name, text in typed.items():
        dialog.get_by_label(name).first.fill(text)
    dialog.get_by_label("urgent").select_option("true")
    refusal(page, "Start", "Argument 'verdict' of invoice at .approved")
    dialog.get_by_label("verdict").fill('{"approved": true}')
    dialog.get_by_text("Id and tags").click()
    dialog.get_by_label("Tags").fill("customer=acme\nquery=a=b")
    lose_reply("start")
    refusal(page, "Start", "may have taken effect")
    confirm(page, "Start")
    expect_state(page, "completed")

    (run,) = runtime.client.list_workflows()
    given = (typed["customer"], 2**64 + 1, Decimal("1.10"), shop.Verdict(True), None)
    assert run.result == repr((*given, "EUR", True, 0.2, ("a",), {"constructor": 1}))
    assert run.tags == {"customer": "acme", "query": "a=b"}


def test_a_step_is_started_with_an_id_from_the_page_of_its_runs(page, runtime):
    page.goto("/#/runs?name=reserve")
    button(page, "Start a run").click()
    page.get_by_label("item").fill("kettle")
    page.get_by_text("Id and tags").click()
    page.get_by_role("dialog").get_by_role("textbox", name="Id").fill("mine")
    confirm(page, "Start")
    assert runtime.client.status("mine").args == {"item": "kettle"}


def test_a_schedule_is_paused_run_at_once_and_resumed(page, runtime, lose_reply):
    page.goto("/#/schedules")
    expect(page.get_by_role("main")).to_contain_text("no schedules")
    scheduled = App()

    @scheduled.workflow
    async def report(ctx) -> None:
        await ctx.wait_for_event("done")

    name = 'nightly <img src=x onerror="alert(1)">'
    scheduled.schedule(report, "0 3 * * *", name=name, timezone="Europe/Paris")
    runtime.deploy(scheduled)
    row = page.locator("tbody tr")
    expect(row).to_contain_text("0 3 * * *Europe/Paris")
    button(page, f"Pause: {name}").click()
    confirm(page, "Pause")
    expect(row).to_contain_text("paused")

    button(page, f"Run now: {name}").click()
    lose_reply("trigger_schedule")
    refusal(page, "Run now", "may have taken effect")
    confirm(page, "Run now")
    expect_state(page, "running")
    (run,) = runtime.client.list_workflows()

    page.go_back()
    expect(row.get_by_role("link").last).to_have_attribute("href", f"#/runs/{run.id}")
    expect(row.locator(".badge")).to_have_text(["paused", "running"])
    button(page, f"Resume: {name}").click()
    confirm(page, "Resume")
    assert runtime.client.schedules()[0].next_at > datetime.now(UTC)
