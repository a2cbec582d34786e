"""This repository's own stack: the support example, deployed as a user would deploy their app."""

from typing import Any

import aws_cdk as cdk
from aws_cdk import aws_dynamodb as dynamodb
from constructs import Construct

from perdure_cdk import Perdure


class SupportStack(cdk.Stack):
    """`app` and `options` go to the construct."""

    def __init__(
        self, scope: Construct, id: str, app: str = "examples.support:app", **options: Any
    ) -> None:
        super().__init__(scope, id)
        threads = dynamodb.Table(
            self,
            "Threads",
            partition_key=dynamodb.Attribute(name="id", type=dynamodb.AttributeType.STRING),
            billing_mode=dynamodb.BillingMode.PAY_PER_REQUEST,
            point_in_time_recovery_specification=dynamodb.PointInTimeRecoverySpecification(
                point_in_time_recovery_enabled=True
            ),
            removal_policy=cdk.RemovalPolicy.RETAIN_ON_UPDATE_OR_DELETE,
        )
        self.perdure = Perdure(
            self,
            "Perdure",
            app=app,
            environment={"THREADS_TABLE": threads.table_name},
            smoke_test=True,
            **options,
        )
        threads.grant_read_write_data(self.perdure.step_role)


if __name__ == "__main__":
    app = cdk.App()
    SupportStack(app, "PerdureSupport")
    app.synth()
