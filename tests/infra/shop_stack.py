"""The shop, wired to EventBridge as a user would wire it."""

from contextlib import chdir
from pathlib import Path

from aws_cdk import aws_events as events

from perdure_cdk import Perdure


def deploy_shop(stack, id="Shop", **options):
    with chdir(Path(__file__).parent):
        return Perdure(stack, id, app="shop:app", **options)


def on(scope, detail_type):
    pattern = events.EventPattern(source=["shop"], detail_type=[detail_type])
    return events.Rule(scope, detail_type, event_pattern=pattern)


def wire(scope, shop):
    number = events.EventField.from_path("$.detail.number")
    shop.start_on(
        on(scope, "Placed"),
        "order",
        args={"note": "$.detail.note", "quantity": "$.detail.lines[0].count", "tags": ["<web>"]},
        id=f"order-{number}",
        tags={"order": "$.detail.number", "channel": "web"},
    )
    shop.send_on(on(scope, "Paid"), f"order-{number}", "paid", "$.detail.payment")
    returned = on(scope, "Returned")
    shop.start_on(returned, "pack", args={"note": "label"})
    shop.start_on(returned, "pack", args={"note": "$.detail-type"})
