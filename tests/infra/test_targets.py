"""What `start_on` and `send_on` synthesize, delivered to the real handler as EventBridge would."""

import json
from types import SimpleNamespace

import pytest

from perdure.errors import DefinitionError
from perdure.testing import LocalRuntime
from perdure_cdk import on_event
from perdure_functions.container import Container
from tests.infra import shop
from tests.infra.shop_stack import on

NOTE = 'He said "now", "op": "cancel"\n\\ <aws.events.rule-name> $.id ✓'
PLACED = {"number": 81, "note": NOTE, "lines": [{"count": 3}]}


@pytest.fixture
def runtime():
    with LocalRuntime(shop.app) as runtime:
        yield runtime


@pytest.fixture
def publish(synthesized, runtime):
    rules = synthesized.plain.properties("Events::Rule", own=False)
    context = SimpleNamespace(get_remaining_time_in_millis=lambda: 60_000, aws_request_id="1")
    aws = runtime.account.aws("invoke")
    container = Container(shop.app, runtime.deployment, aws, write=lambda line: None)

    def publish(id, detail_type, detail):
        event = json.dumps({"id": id, "detail-type": detail_type, "detail": detail})
        pattern = {"source": ["shop"], "detail-type": [detail_type]}
        [rule] = [rule for rule in rules if rule.get("EventPattern") == pattern]
        for target in rule["Targets"]:
            before, after = target["InputTransformer"]["InputTemplate"].split("<")
            with container.selected():
                delivery = before + event + after.removeprefix("aws.events.event.json>")
                on_event.handler(json.loads(delivery), context)

    yield publish
    container.close()


def test_events_start_and_feed_a_workflow_and_their_text_stays_text(runtime, publish):
    publish("e1", "Placed", PLACED)
    publish("e2", "Paid", {"number": 81, "payment": {"cents": 995}})
    assert runtime.client.handle("order-81").result() == {
        "packed": f"packed: {NOTE}",
        "quantity": 3,
        "tags": ["<web>"],
        "paid": {"cents": 995},
    }
    assert runtime.client.status("order-81").tags == {"order": "81", "channel": "web"}


def test_a_redelivered_event_starts_nothing_twice_and_each_target_starts_its_own(runtime, publish):
    for id in ("e1", "e1", "e2"):
        publish(id, "Returned", {})
        runtime.run_until_idle()
    publish("e1", "Returned", {})
    runs = [runtime.client.status(each.id) for each in runtime.client.list_workflows().items]
    assert sorted((run.id[:2], run.result) for run in runs) == [
        ("e1", "packed: Returned"),
        ("e1", "packed: label"),
        ("e2", "packed: Returned"),
        ("e2", "packed: label"),
    ]


def test_a_redelivered_event_is_sent_once_even_if_it_ended_the_workflow(runtime, publish):
    publish("e1", "Placed", PLACED)
    for payment in ("first", "redelivered"):
        publish("e2", "Paid", {"number": 81, "payment": payment})
        assert runtime.client.handle("order-81").result()["paid"] == "first"


@pytest.mark.parametrize(
    ("detail", "message"),
    [
        ({**PLACED, "lines": []}, r"The event has no \$\.detail\.lines\[0\]\.count"),
        ({**PLACED, "number": None}, r"\$\.detail\.number in the event must be a string or a"),
        ({**PLACED, "lines": [{"count": "many"}]}, "quantity"),
    ],
)
def test_an_event_that_does_not_fit_raises_for_lambda_to_keep(runtime, publish, detail, message):
    with pytest.raises(Exception, match=message):
        publish("e1", "Placed", detail)
    assert runtime.client.list_workflows().items == []


def test_failed_deliveries_and_failed_requests_both_reach_a_watched_queue(synthesized):
    template = synthesized.plain
    [settings] = [
        each
        for each in template.properties("Lambda::EventInvokeConfig")
        if "DestinationConfig" in each
    ]
    queue = settings["DestinationConfig"]["OnFailure"]["Destination"]
    targets = [
        target
        for rule in template.properties("Events::Rule", own=False)
        for target in rule["Targets"]
        if "InputTransformer" in target
    ]
    assert [target["DeadLetterConfig"]["Arn"] for target in targets] == [queue] * 4
    [policy] = [
        each
        for each in template.properties("SQS::QueuePolicy")
        if each["Queues"] == [{"Ref": queue["Fn::GetAtt"][0]}]
    ]
    [allowed] = [
        each for each in policy["PolicyDocument"]["Statement"] if each["Effect"] == "Allow"
    ]
    assert allowed["Principal"] == {"Service": "events.amazonaws.com"}
    assert "aws:SourceArn" in allowed["Condition"]["ArnLike"]
    assert "events-dead" in template.construct.alarms


@pytest.mark.parametrize(
    ("wire", "message"),
    [
        (lambda p, r: p.start_on(r, "ordre"), "no workflow or step named 'ordre'.* order"),
        (lambda p, r: p.start_on(r, shop.order), "order needs the argument 'note'"),
        (
            lambda p, r: p.start_on(r, "order", {"note": "", "qty": 1}),
            "no argument 'qty'.* quantity",
        ),
        (lambda p, r: p.start_on(r, "order", {"note": "$.detail[*]"}), "not a path to one field"),
        (lambda p, r: p.start_on(r, "order", {"note": object()}), "cannot be sent as JSON"),
        (lambda p, r: p.start_on(r, "order", {"note": "x" * 9000}), "EventBridge allows 8,192"),
        (lambda p, r: p.start_on(r, "order", {"note": ""}, tags={"n": 1}), "must be a string"),
        (lambda p, r: p.send_on(r, "order-1"), "either id and name, or event_id alone"),
        (lambda p, r: p.send_on(r, "order-1", "paid", event_id="$.id"), "either id and name"),
    ],
)
def test_a_target_that_cannot_work_fails_at_synth(synthesized, stack, wire, message):
    with pytest.raises(DefinitionError, match=message):
        wire(synthesized.plain.construct, on(stack, "Placed"))


def test_only_the_alarm_for_lost_events_warns_against_purging(synthesized):
    texts = [
        alarm["AlarmDescription"] for alarm in synthesized.plain.properties("CloudWatch::Alarm")
    ]
    assert ["events-dead" in each for each in texts] == ["Do not purge" in each for each in texts]
    assert any("events-dead" in each for each in texts)
