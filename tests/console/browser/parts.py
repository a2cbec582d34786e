"""Finds the parts of a page as a screen reader would: by role and name."""

from playwright.sync_api import expect


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def steps(page):
    return page.get_by_role("listbox", name="Steps")


def rows(page):
    return steps(page).get_by_role("option")


def confirm(page, label):
    dialog = page.get_by_role("dialog")
    button(dialog, label).click()
    expect(dialog).to_have_count(0)


def expect_state(page, state):
    expect(page.locator(".title .badge")).to_have_text([state])


def refusal(page, label, words):
    """Press the dialog's button, which must be refused with these words."""
    dialog = page.get_by_role("dialog")
    button(dialog, label).click()
    expect(dialog.get_by_role("alert")).to_contain_text(words)
