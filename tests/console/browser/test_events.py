"""An event from the console reaches the wait that the person saw, or they are told why not."""

from playwright.sync_api import expect

from tests.console.browser import shop
from tests.console.browser.parts import button, confirm, refusal, region, rows


def opened(page, start, label="Send event: verdict"):
    handle = start("v-1", shop.review)
    page.goto("/#/runs/v-1")
    button(page, label).first.click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text('Step 0 expects Verdict{"approved": boolean, "note"?: string')
    return handle, dialog


def test_the_second_of_two_people_is_told_that_the_wait_has_been_answered(page, runtime, start):
    handle, dialog = opened(page, start)
    runtime.client.send_event("v-1", "verdict", {"approved": False})
    runtime.run_until_idle()
    dialog.get_by_label("Value").fill('{"approved": true}')
    refusal(page, "Send", "has been answered")
    runtime.run_until_idle()
    assert [step.number for step in handle.status().in_progress] == [1]


def test_a_page_that_is_behind_does_not_open_the_next_wait(page, runtime, start):
    start("v-1", shop.review)
    page.goto("/#/runs/v-1")
    expect(rows(page)).to_have_count(1)
    runtime.client.send_event("v-1", "verdict", {"approved": False})  # no turn has seen it yet
    button(region(page, "Diagnosis"), "Send event: verdict").click()
    expect(page.get_by_role("dialog")).to_contain_text("Step 0 has been answered")
    expect(button(page, "Send")).to_be_disabled()


def test_a_wrong_type_an_empty_box_and_a_misspelt_name_are_caught(page, runtime, start):
    handle, dialog = opened(page, start, "Send event")
    value, name = dialog.get_by_label("Value"), dialog.get_by_label("Name")
    button(dialog, "Send").click()
    expect(value).to_be_focused()
    value.fill('{"approve": true}')
    refusal(page, "Send", "wrong type, so it was not sent")
    name.fill("verdikt")
    expect(dialog).to_contain_text('Nothing waits for this name now. The run waits for "verdict".')
    button(dialog, "Send").click()
    expect(dialog.get_by_label("Send it unchecked")).to_be_focused()
    assert handle.status().unread_events == 0

    dialog.get_by_label("Send it unchecked").check()
    confirm(page, "Send")
    expect(page.locator(".facts").first).to_contain_text("Unread events1")
    runtime.client.cancel("v-1")
    expect(page.get_by_role("main")).to_contain_text("It finished with 1 event unread.")


def test_an_answer_whose_reply_is_lost_is_sent_once(page, runtime, start, lose_reply):
    handle, dialog = opened(page, start)
    lose_reply("send_event")
    dialog.get_by_label("Value").fill('{"approved": true}')
    refusal(page, "Send", "may have taken effect")
    runtime.run_until_idle()
    confirm(page, "Send")
    runtime.run_until_idle()
    assert [step.number for step in handle.status().in_progress] == [1]


def test_a_wait_that_a_program_gave_the_wrong_type_has_no_tick(page, runtime, start):
    start("v-1", shop.review)
    sent = {"id": 1234567890123456789, "rates": [1.0, 1, -0.0, 1e21, 1e16]}
    runtime.client.call("send_event", id="v-1", name="verdict", value=sent)
    runtime.run_until_idle()
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto("/#/runs/v-1")
    expect(rows(page).get_by_role("img")).to_have_accessible_name("failed")
    shown = region(page, "Value that was sent")
    expect(shown.locator(".literal")).to_have_text(
        ["1234567890123456789", "1.0", "1", "-0.0", "1e+21", "1e+16"]
    )
    button(shown, "Copy: Value that was sent").click()
    expect(page.get_by_role("status")).to_contain_text("Copied")
    assert "1.0," in page.evaluate("navigator.clipboard.readText()")
