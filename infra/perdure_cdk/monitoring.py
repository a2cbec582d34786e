"""The dashboard and the alarms. Each metric is AWS's own or one that `perdure.telemetry` names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from aws_cdk import Duration, Stack
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sqs as sqs
from aws_cdk.aws_cloudwatch_actions import SnsAction
from constructs import Construct

from perdure.model.telemetry import DEPLOYMENT_DIMENSION, NAMESPACE, POOL_DIMENSION, Metric

_PERIOD = Duration.minutes(1)
_SILENT_MINUTES = 5


class Monitoring(Construct):
    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        deployment: str,
        pools: Sequence[str],
        queues: Mapping[str, sqs.IQueue],
        backlog_age: Duration,
        topic: sns.ITopic | None,
    ) -> None:
        super().__init__(scope, id)
        self._deployment = deployment
        self._topic = topic
        self.alarms: dict[str, cloudwatch.Alarm] = {}
        self._errors = _graph("Lambda errors", [])
        self._throttles = _graph("Lambda throttles", [])
        self._dead_letters = _graph("Dead letters", [])
        blocked = self._own(Metric.BLOCKED, "Maximum")
        completion_failures = self._own(Metric.COMPLETION_FAILED)
        sweeps = self._own(Metric.SWEEPS)
        outcomes = (Metric.STARTED, Metric.COMPLETED, Metric.FAILED, Metric.CANCELED)
        durations = [
            self._own(Metric.STEP_DURATION, statistic, pool, f"{pool} {statistic}")
            for pool in pools
            for statistic in ("p50", "p99")
        ]
        retries = [self._own(Metric.STEP_RETRIES, "Sum", pool, pool) for pool in pools]
        waiting = [_waiting(queue, name) for name, queue in queues.items()]
        ages = [_age(queue, name) for name, queue in queues.items()]
        self.dashboard = cloudwatch.Dashboard(
            self,
            "Dashboard",
            # Dashboards are not regional, and one stack may be deployed to several regions.
            dashboard_name=f"{deployment}-{Stack.of(self).region}",
            widgets=[
                [
                    _graph("Starts and outcomes", [self._own(metric) for metric in outcomes]),
                    _graph("Blocked workflows", [blocked]),
                    _graph("Sweeps and failed on_complete", [sweeps, completion_failures]),
                ],
                [
                    _graph("Step duration", durations),
                    _graph("Step retries", retries),
                    self._dead_letters,
                ],
                [
                    _graph("Backlog", waiting, width=12),
                    _graph("Age of the oldest message", ages, width=12),
                ],
                [self._errors, self._throttles],
            ],
        )
        self._alarm(
            "blocked",
            blocked,
            "Workflows no longer match the deployed code. Their status says where; roll back or "
            "deploy a fix, and they go on by themselves.",
            # The gauge comes once a minute, but not on the minute: one empty period is no recovery.
            evaluation_periods=_SILENT_MINUTES,
            datapoints_to_alarm=1,
        )
        self._alarm(
            "on-complete-failed",
            completion_failures,
            "An on_complete handler failed for good. list_completion_failures() shows which.",
        )
        self._alarm(
            "sweeper-silent",
            sweeps,
            "No sweep has finished. Long timers and recovery from faults wait for it; read the "
            "sweep function's log.",
            evaluation_periods=_SILENT_MINUTES,
            comparison_operator=cloudwatch.ComparisonOperator.LESS_THAN_THRESHOLD,
            treat_missing_data=cloudwatch.TreatMissingData.BREACHING,
        )
        for name, queue in queues.items():
            self._alarm(
                f"backlog-{name}",
                _age(queue),
                f"Messages have waited too long in {name}. Look for a paused or saturated pool, "
                "and for Lambda errors or throttles.",
                threshold=backlog_age.to_seconds(),
                evaluation_periods=3,
            )

    def watch_function(self, name: str, function: lambda_.IFunction) -> None:
        self._errors.add_left_metric(function.metric_errors(period=_PERIOD, label=name))
        self._throttles.add_left_metric(function.metric_throttles(period=_PERIOD, label=name))

    def watch_dead_letters(self, name: str, queue: sqs.IQueue, only_copy: bool = False) -> None:
        then = "replay each message. Do not purge the only copy" if only_copy else "purge"
        self._dead_letters.add_left_metric(_waiting(queue, name))
        self._alarm(
            name,
            _waiting(queue),
            f"Deliveries kept failing and are now in {name}. Find the error in the function's log, "
            f"fix it, then {then}.",
        )

    def _own(
        self,
        metric: Metric,
        statistic: str = "Sum",
        pool: str | None = None,
        label: str | None = None,
    ) -> cloudwatch.Metric:
        dimensions = {DEPLOYMENT_DIMENSION: self._deployment}
        return cloudwatch.Metric(
            namespace=NAMESPACE,
            metric_name=metric.label,
            dimensions_map=dimensions if pool is None else {**dimensions, POOL_DIMENSION: pool},
            statistic=statistic,
            period=_PERIOD,
            label=label,
        )

    def _alarm(
        self,
        name: str,
        metric: cloudwatch.IMetric,
        description: str,
        *,
        threshold: float = 1,
        evaluation_periods: int = 1,
        datapoints_to_alarm: int | None = None,
        comparison_operator: cloudwatch.ComparisonOperator | None = None,
        treat_missing_data: cloudwatch.TreatMissingData = cloudwatch.TreatMissingData.NOT_BREACHING,
    ) -> None:
        alarm = self.alarms[name] = cloudwatch.Alarm(
            self,
            name,
            alarm_name=f"{self._deployment}-{name}",
            alarm_description=description,
            metric=metric,
            threshold=threshold,
            evaluation_periods=evaluation_periods,
            datapoints_to_alarm=datapoints_to_alarm,
            comparison_operator=comparison_operator,
            treat_missing_data=treat_missing_data,
        )
        if self._topic is not None:
            alarm.add_alarm_action(SnsAction(self._topic))


def _age(queue: sqs.IQueue, label: str | None = None) -> cloudwatch.Metric:
    return queue.metric_approximate_age_of_oldest_message(period=_PERIOD, label=label)


def _waiting(queue: sqs.IQueue, label: str | None = None) -> cloudwatch.Metric:
    return queue.metric_approximate_number_of_messages_visible(period=_PERIOD, label=label)


def _graph(
    title: str, metrics: Sequence[cloudwatch.IMetric], width: int = 8
) -> cloudwatch.GraphWidget:
    return cloudwatch.GraphWidget(
        title=title, left=metrics, width=width, left_y_axis=cloudwatch.YAxisProps(min=0)
    )
