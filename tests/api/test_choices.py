"""A resume's questions and choices, over HTTP and in Python's client."""

from decimal import Decimal

import pytest

from perdure import InvalidRequest
from perdure.testing import LocalRuntime
from tests.cli import doubts
from tests.cli.doubts import fail, ran


@pytest.fixture
def runtime():
    with LocalRuntime(doubts.app) as runtime:
        yield runtime


def test_a_conflict_names_the_steps_and_the_same_route_answers(runtime, http):
    handle = fail(runtime, doubts.publish)

    refused = http("POST /workflows/w/resume")
    assert refused.refusal == (409, "ResumeUnsafe")
    error = refused.json["error"]
    assert (error["workflow_id"], error["steps"]) == ("w", [2, 3])
    assert [(each["step"], each["name"]) for each in error["questions"]] == [
        (2, "index"),
        (3, "notify"),
    ]
    assert http("POST /workflows/w/resume", {"rerun": [2], "keep": [3]}).status == 200

    handle.result()
    (entry,) = http("GET /workflows/w/history").json
    assert (ran, entry["keep"], entry["rerun"]) == ({"b": 1, "index": 1}, [3], [2])


@pytest.mark.parametrize("value", ["1.10", {"$perdure": "decimal", "value": "1.10"}])
def test_a_result_is_read_by_the_steps_annotation(runtime, http, value):
    handle = fail(runtime, doubts.price)

    event = {"name": "quantity", "value": 3, "even_if_failed": True}
    assert http("POST /workflows/w/events", event).status == 204
    assert http("POST /workflows/w/resume", {"results": {"0": value}}).status == 200

    assert handle.result() == Decimal("3.30")


def test_malformed_choices_are_refused_by_name(runtime, http):
    handle = fail(runtime, doubts.price)

    for name, value in [
        *(("keep", each) for each in (0, "0", [-1], [True], ["0"], "failed")),
        *(("rerun", each) for each in ("all", "", [0.0], {"0": 1})),
        *(("results", each) for each in ([1], {"quote": 1}, {"0": 1, "00": 2}, {"-1": 1})),
    ]:
        reply = http("POST /workflows/w/resume", {name: value})
        assert (reply.refusal, name in reply.message) == ((400, "InvalidRequest"), True), value
    for name, value in [("keep", 0), ("rerun", "quote"), ("keep", [True]), ("results", {"0": 1})]:
        with pytest.raises(InvalidRequest, match=name):
            runtime.client.resume("w", **{name: value})
    assert http("POST /workflows/w/resume", {"results": {"0": "cheap"}}).status == 422

    assert handle.status().state == "failed"


def test_pythons_client_takes_any_iterable_and_typed_values(runtime):
    publish, price = fail(runtime, doubts.publish), fail(runtime, doubts.price, "p")

    runtime.client.resume("w", keep=range(3, 4), rerun=(each for each in [2]))
    runtime.client.resume("p", results={0: Decimal("1.10")})
    runtime.client.send_event("p", "quantity", 2)

    assert (publish.result(), price.result()) == (None, Decimal("2.20"))
    assert ran == {"b": 1, "index": 1}


def test_resume_all_counts_a_run_that_asks_and_goes_on(runtime):
    fail(runtime, doubts.publish, "asks")
    fail(runtime, doubts.site, "its child asks")
    fail(runtime, doubts.price, "plain")

    outcome = runtime.client.resume_all()

    assert outcome.counts == {"ResumeUnsafe": 2, "resumed": 1}
    assert [each.id for each in outcome.refused] == ["asks", "its child asks"]
