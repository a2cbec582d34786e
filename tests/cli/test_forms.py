"""An operator reads what a run takes or waits for, and does a thing only once."""

import json

from tests.cli import shop


def test_a_listed_wait_is_answered_once(perdure, runtime):
    perdure("start", "approval", "--id", "a")
    assert perdure("waits", "a").rows[1][:3] == ["1", "answer", "Any"]
    (wait,) = json.loads(perdure("waits", "a", "--json").out)
    assert perdure("send", "a", "answer", "1", "--wait", wait["id"]).code == 0
    assert "has been answered" in perdure("send", "a", "answer", "2", "--wait", wait["id"]).err
    assert runtime.client.status("a").result == 1
    assert "waits for no event" in perdure("waits", "a").out


def test_parameters_are_listed_with_their_types(perdure):
    assert perdure("parameters", "order").rows[1][:2] == ["customer", "str"]
    assert "takes no arguments" in perdure("parameters", "approval").out


def test_a_key_forks_once_and_the_fork_names_its_source(perdure, failed):
    first, second = (perdure("fork", "o1", "--from", "1", "--key", "k", "--json") for _ in "ab")
    assert first.out == second.out
    assert ["Forked", "from", "o1"] in perdure("status", json.loads(first.out)["id"]).rows


def test_a_graceful_cancel_of_a_blocked_run_says_that_nothing_was_cleaned_up(perdure, runtime):
    perdure("start", "approval", "--id", "a")
    runtime.deploy(shop.changed)
    perdure("send", "a", "answer")
    assert "cleanup steps did not run" in perdure("cancel", "a", "--graceful").out
