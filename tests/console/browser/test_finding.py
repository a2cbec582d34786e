"""A person finds runs and steps, and finds their way back."""

from playwright.sync_api import expect

from tests.console.browser import shop
from tests.console.browser.parts import button, confirm, refusal, rows
from tests.console.browser.shop import MARKUP


def listed(page):
    return page.locator("tbody a.id")


def test_older_starts_at_the_top_and_back_returns_to_the_same_place(page, runtime):
    for number in range(90):
        runtime.client.options(id=f"n-{number}", create_only=True).start(shop.link)
    page.goto("/#/runs?state=created")
    button(page, "Older").click()
    expect(listed(page)).to_have_count(40)
    expect(listed(page).first).to_be_in_viewport()
    page.get_by_role("link", name="n-0", exact=True).click()
    expect(button(page, "Begin")).to_be_visible()
    page.go_back()
    expect(page.get_by_role("link", name="n-0", exact=True)).to_be_in_viewport()
    button(page, "Newer").click()
    expect(listed(page).first).to_have_text("n-89")
    assert page.url.endswith("#/runs?state=created")


def test_a_step_is_found_as_the_console_writes_it(page, start):
    start("i-1", shop.inventory, 15)
    page.goto("/#/runs/i-1")
    for words, name in (("#1", "shelf-1"), ("#14 counted", "counted"), ("#12", "shelf-12")):
        page.get_by_label("Find steps").fill(words)
        expect(rows(page).locator("bdi")).to_have_text([name])


def test_a_detached_start_leads_to_its_run(page, start):
    started = start("d-1", shop.delegate).result()
    page.goto("/#/runs/d-1")
    page.get_by_role("link", name=started).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(started)


def test_tags_filter_the_runs_and_lead_from_a_run_to_its_like(page, start):
    odd = {f"k={MARKUP}": MARKUP, "constructor": "", "__proto__": "x"}
    start("a-1", shop.approval, tags={"customer": "acme", **odd})
    start("a-2", shop.approval, tags={"customer": "acme"})
    start("b-1", shop.approval, tags={"customer": "bolt"})
    page.goto("/#/runs/a-1")
    page.get_by_role("link", name="customer=acme").click()
    expect(listed(page)).to_have_text(["a-2", "a-1"])
    for key, value in odd.items():
        page.get_by_role("link", name=f"{key}={value}", exact=True).click()
        page.reload()
        expect(listed(page)).to_have_text(["a-1"])
        button(page, f"Remove the filter {key}={value}").click()
        expect(listed(page)).to_have_count(2)
    page.get_by_label("Tag").fill("customer=bolt")
    page.keyboard.press("Enter")
    expect(listed(page)).to_have_text(["b-1"])


def test_a_mass_action_touches_only_the_runs_that_it_listed(page, runtime, start):
    acme = {"tags": {"customer": "acme"}}
    start("other", shop.supervise, tags={"customer": "bolt"})
    for id in ("s-1", "s-2"):
        start(id, shop.supervise, **acme)
    page.goto("/#/runs?state=running&tag.customer=acme")
    button(page, "Cancel all…").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("running, tagged customer=acme")
    expect(dialog).to_contain_text("Cancel 2 runss-2s-1Left to their parents: 2 runs.")
    start("late", shop.approval, **acme)
    runtime.client.cancel("s-2")
    runtime.client.resume("s-2")
    refusal(page, "Cancel them", "Canceled 1 run. Left as they were: 1.")
    states = {id: runtime.client.status(id).state for id in ("s-1", "s-2", "late", "other")}
    assert states == {"s-1": "canceled", "s-2": "running", "late": "running", "other": "running"}


def test_children_are_taken_without_their_parents_only_on_request(page, runtime, start):
    child = start("s-1", shop.supervise).status().in_progress[0].child_id
    start("v-1", shop.review)
    page.goto("/#/runs?state=running&name=review")
    button(page, "Cancel all…").click()
    confirm(page, "Cancel them")
    expect(listed(page)).to_have_text([child])
    button(page, "Cancel all…").click()
    page.get_by_label("Also 1 child run").check()
    page.get_by_label("Gracefully").check()
    confirm(page, "Cancel them")
    assert runtime.client.status(child).cancel_requested


def test_failed_runs_are_resumed_and_then_deleted_together(page, runtime, fail, start):
    handles = [fail(id) for id in ("o-1", "o-2")]
    start("kept", shop.reserve, "kettle")
    page.goto("/#/runs?state=failed")
    button(page, "Resume all…").click()
    confirm(page, "Resume them")
    assert [handle.result() for handle in handles] == ["TRACK-1"] * 2
    page.goto("/#/runs?state=completed&name=order")
    button(page, "Delete all…").click()
    confirm(page, "Delete them")
    runtime.run_until_idle()
    assert [each.id for each in runtime.client.list_workflows()] == ["kept"]
