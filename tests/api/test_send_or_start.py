"""`send_or_start` and a run's timeout, over HTTP and through the invoke function."""

PATH = "POST /workflows/c1/send-or-start"
PART = {"workflow": "collect", "event": "part"}


def test_the_header_is_the_events_key(http, runtime):
    for key in "aab":
        reply = http(PATH, {**PART, "value": key}, Idempotency_Key=key)
        assert (reply.status, reply.json) == (200, {"id": "c1"})
    runtime.run_until_idle()

    assert http("GET /workflows/c1/result").json["result"] == ["a", "b"]


def test_the_invoke_function_takes_the_id_in_either_place(runtime):
    runtime.invoke({"op": "send_or_start", **PART, "value": 1, "id": "c1"})
    runtime.invoke({"op": "send_or_start", **PART, "value": 2, "options": {"id": "c1"}})

    assert runtime.client.handle("c1").result() == [1, 2]


def test_a_timeout_is_in_seconds_and_the_status_counts_what_was_left(http, runtime):
    http(PATH, {**PART, "event": "other", "options": {"timeout": 90}})
    runtime.advance(89)
    assert http("GET /workflows/c1").json["state"] == "running"
    runtime.advance(1)

    status = http("GET /workflows/c1").json
    assert (status["error"]["type"], status["unread_events"]) == ("WorkflowTimeout", 1)


def test_mistakes_are_refused(http):
    assert http(PATH, {**PART, "options": {"id": "c2"}}).refusal == (400, "InvalidRequest")
    assert http(PATH, {**PART, "options": {"timeout": 0}}).refusal == (400, "InvalidRequest")
    assert http(PATH, {**PART, "args": [1]}).refusal == (422, "InvalidArguments")
    hook = "POST /workflows/on_complete:1/send-or-start"
    assert http(hook, PART).refusal == (400, "InvalidRequest")
    assert http("GET /workflows").json["items"] == []
    http(PATH, PART)
    assert http(PATH, {**PART, "workflow": "echo"}).refusal == (409, "WorkflowConflict")
