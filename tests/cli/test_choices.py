"""An operator answers a resume's questions: at a terminal, or by pasting a command."""

import json
import shlex
from decimal import Decimal

import pytest

from perdure.testing import LocalRuntime
from tests.cli import doubts, terminal
from tests.cli.doubts import fail, ran
from tests.cli.terminal import Keyboard


@pytest.fixture
def runtime():
    with LocalRuntime(doubts.app) as runtime:
        yield runtime


def paste(printed, purpose):
    (line,) = (each for each in printed.err.splitlines() if each.startswith(purpose))
    return terminal.run(*shlex.split(line.partition(": perdure ")[2]))


@pytest.mark.parametrize(
    ("typed", "again", "history"),
    [
        ("r\nwhat?\n\nk\n", ["index"], "keep 3; rerun 2"),
        ("R\n", ["index", "notify"], "rerun 2-3"),
        ("K\n", [], "keep 2-3"),
    ],
)
def test_each_question_is_put_at_a_terminal(perdure, runtime, typed, again, history):
    handle = fail(runtime, doubts.publish)

    asked = perdure("resume", "w", stdin=Keyboard(typed))

    assert "Step 2 (index) ran after" in asked.err
    assert (asked.code, handle.status().state) == (0, "completed")
    assert ran == dict.fromkeys(["b", *again], 1)
    assert history in perdure("history", "w").out


@pytest.mark.parametrize("typed", ["k\nq\n", "k\n"])
def test_quitting_halfway_changes_nothing(perdure, runtime, typed):
    handle = fail(runtime, doubts.publish)

    assert perdure("resume", "w", stdin=Keyboard(typed)).code == 4
    assert (handle.status().state, ran) == ("failed", {})


def test_the_command_to_paste_keeps_what_was_already_chosen(perdure, runtime):
    handle = fail(runtime, doubts.publish, id="-it's mine")

    refused = perdure("resume", "--keep", 3, "--result", '1="by hand"', "--", handle.id)
    assert (refused.code, handle.status().state) == (4, "failed")
    assert paste(refused, "To run them again").code == 0

    assert (handle.status().state, ran) == ("completed", {"index": 1})


def test_a_script_gets_the_questions_as_json(perdure, runtime):
    fail(runtime, doubts.publish)

    error = json.loads(perdure("resume", "w", "--json", stdin=Keyboard("K\n")).err)["error"]

    assert (error["workflow_id"], error["steps"]) == ("w", [2, 3])
    assert [each["name"] for each in error["questions"]] == ["index", "notify"]


def test_a_childs_questions_are_put_too(perdure, runtime):
    handle = fail(runtime, doubts.site)
    child = runtime.client.list_steps("w").items[0].child_id
    forced = perdure("resume", "w", "--force", "--dry-run")
    assert [child, "publish", "0", "1", "2-3"] in forced.rows

    asked = perdure("resume", "w", stdin=Keyboard("r\nk\n"))

    assert f"Resumed the child {child}." in asked.out
    assert (handle.status().state, ran) == ("completed", {"b": 1, "index": 1})


def test_a_childs_questions_are_answered_by_two_commands(perdure, runtime):
    handle = fail(runtime, doubts.site)

    refused = perdure("resume", "w")
    assert "The child" in refused.err
    assert refused.err.count("perdure ") == refused.err.count("--url") == 5
    assert paste(refused, "To keep them").code == paste(refused, "After either").code == 0

    assert (handle.status().state, ran) == ("completed", {"b": 1})


def test_a_question_that_comes_midway_ends_a_watch_with_the_way_to_answer(perdure, runtime):
    handle = fail(runtime, doubts.invoices)

    watched = perdure("resume", "w", "--watch")
    assert (watched.code, handle.status().state) == (1, "blocked")
    assert paste(paste(watched, "It waits for your decision"), "To keep them").code == 0

    assert (handle.status().state, ran) == ("completed", {"b": 1})


@pytest.mark.parametrize(("more", "again"), [([], ["b"]), (["--rerun", 0], ["a", "b"])])
def test_a_resume_that_would_fail_again_warns(perdure, runtime, more, again):
    handle = fail(runtime, doubts.announce)

    assert "Warning: No step will be rerun" in perdure("resume", "w", "--dry-run").err
    perdure("resume", "w", "--rerun", "failed", *more)

    assert (handle.status().state, ran) == ("completed", dict.fromkeys(again, 1))


def test_a_result_and_an_event_are_given_to_a_failed_run(perdure, runtime):
    handle = fail(runtime, doubts.price)
    assert "--even-if-failed" in perdure("send", "w", "quantity", 3).err
    assert "until it is resumed" in perdure("send", "w", "quantity", 3, "--even-if-failed").err

    for line, code, words in [
        ("w --result 0", 2, "number and JSON"),
        ("w --result 0=cheap", 2, "result for step 0"),
        ("w --result 0=[]", 2, "result for step 0"),
        ("w --result 0=1 --result 0=2", 2, "two results"),
        ("w --result 0=1 --rerun 0", 2, "only one of"),
        ("w --keep 3-1", 2, "0-3,7"),
        ("w --rerun quote", 2, "step numbers"),
        ("w --keep 9", 3, "no step 9"),
        ("--all --yes --keep 0", 2, "with an id"),
    ]:
        refused = perdure("resume", *line.split())
        assert (line, refused.code, words in refused.err) == (line, code, True)
    perdure("resume", "w", "--result", '0="1.10"')

    assert handle.result() == Decimal("3.30")
