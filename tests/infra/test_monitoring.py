"""Every metric that is charted or alarmed on exists, with those dimensions."""

import json

from perdure.model.telemetry import NAMESPACE, Metric
from tests.infra import shop
from tests.infra.template import text

# From AWS's guides: each namespace's dimension, and the metrics that it has for one resource.
AWS_OWN = {
    "AWS/SQS": (
        "QueueName",
        {"ApproximateNumberOfMessagesVisible", "ApproximateAgeOfOldestMessage"},
    ),
    "AWS/Lambda": ("FunctionName", {"Errors", "Throttles"}),
}


def charted(template):
    [dashboard] = template.properties("CloudWatch::Dashboard")
    for widget in json.loads(text(dashboard["DashboardBody"]))["widgets"]:
        for namespace, name, *rest in widget["properties"]["metrics"]:
            pairs = [each for each in rest if isinstance(each, str)]
            yield namespace, name, dict(zip(pairs[::2], pairs[1::2], strict=True))


def alarmed(template):
    for alarm in template.properties("CloudWatch::Alarm"):
        dimensions = {each["Name"]: text(each["Value"]) for each in alarm["Dimensions"]}
        yield alarm["Namespace"], alarm["MetricName"], dimensions


def test_each_metric_is_awss_own_or_is_really_emitted(synthesized, toured):
    emitted = {
        (directive["Namespace"], metric["Name"], frozenset(names))
        for document in toured.metrics
        for directive in document["_aws"]["CloudWatchMetrics"]
        for names in directive["Dimensions"]
        for metric in directive["Metrics"]
        if document["Deployment"] == toured.deployment.name
    }
    assert "default" in {document.get("Pool") for document in toured.metrics}
    template = synthesized.plain
    name = template.functions()["step"]["Environment"]["Variables"]["PERDURE_NAME"]
    for namespace, metric, dimensions in [*charted(template), *alarmed(template)]:
        if namespace in AWS_OWN:
            dimension, metrics = AWS_OWN[namespace]
            assert (list(dimensions), metric in metrics) == ([dimension], True)
        else:
            assert (namespace, metric, frozenset(dimensions)) in emitted
            assert dimensions["Deployment"] == name


def test_the_dashboard_covers_every_metric_pool_queue_and_function(synthesized):
    template = synthesized.plain
    metrics = list(charted(template))

    def values(dimension):
        return {dimensions[dimension] for _, _, dimensions in metrics if dimension in dimensions}

    assert {name for space, name, _ in metrics if space == NAMESPACE} == {m.label for m in Metric}
    assert values("Pool") == {*shop.app.pools, "_inline"}
    assert values("QueueName") == {
        f"${{{id}.QueueName}}" for id in template.resources("SQS::Queue")
    }
    assert values("FunctionName") == {f"${{{id}}}" for id in template.resources("Lambda::Function")}


def test_every_queue_has_an_alarm_and_only_silence_of_the_sweeper_is_one(synthesized):
    template = synthesized.full
    watched = {dimensions.get("QueueName") for _, _, dimensions in alarmed(template)} - {None}
    assert watched == {f"${{{id}.QueueName}}" for id in template.resources("SQS::Queue")}
    alarms = template.properties("CloudWatch::Alarm")
    at_least = "GreaterThanOrEqualToThreshold"
    assert {
        (a["MetricName"], a["ComparisonOperator"], a["Threshold"], a["TreatMissingData"])
        for a in alarms
    } == {
        ("ApproximateNumberOfMessagesVisible", at_least, 1, "notBreaching"),
        ("ApproximateAgeOfOldestMessage", at_least, 7200, "notBreaching"),
        ("WorkflowsBlocked", at_least, 1, "notBreaching"),
        ("OnCompleteFailures", at_least, 1, "notBreaching"),
        ("Sweeps", "LessThanThreshold", 1, "breaching"),
    }
    [topic] = template.resources("SNS::Topic", own=False)
    assert all(alarm["AlarmActions"] == [{"Ref": topic}] for alarm in alarms)
    assert not any("AlarmActions" in a for a in synthesized.plain.properties("CloudWatch::Alarm"))
