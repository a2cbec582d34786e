"""The CDK app of test_deployment.py: this repository's stack, its story and the shop."""

import os

import aws_cdk as cdk

from infra.app import SupportStack
from tests.deployed.host import HOST
from tests.infra.shop_stack import deploy_shop, wire

app = cdk.App()
SupportStack(app, "Support", **HOST)
story = SupportStack(app, "Story", "tests.deployed.story:app", **HOST)
story.perdure.functions["step"].add_environment("WORLD", os.environ["WORLD"])
shops = cdk.Stack(app, "Shops")
wire(shops, deploy_shop(shops, **HOST))
app.synth()
