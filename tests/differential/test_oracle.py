"""The oracle catches each breach of the contract. Here a careless operator commits them."""

from dataclasses import replace

import pytest

from perdure import App
from perdure.testing import LocalRuntime
from tests.differential.oracle import Oracle, Violation
from tests.differential.programs import Part, Program
from tests.differential.story import Story
from tests.differential.world import World

LOOP = Program(
    seed=0,
    shape="loop",
    items="ab",
    parts=(Part("step", "charge"), Part("step", "ship")),
    collects=True,
    ending="first",
)


class FirstShipmentFails(Story):
    def break_something(self):
        self.world.fail(1)


class Restarts(FirstShipmentFails):
    def resume(self):
        self.client.restart(self.id, from_step=0, start_async=True)
        return True


class Forces(FirstShipmentFails):
    def resume(self):
        self.client.resume(self.id, force=True)
        return True


class KeepsTheLastStep(FirstShipmentFails):
    def resume(self):
        self.client.resume(self.id, keep=[self.status.steps - 1])
        return True


@pytest.mark.parametrize(
    ("story", "changes", "rule"),
    [
        (FirstShipmentFails, {}, ""),
        (FirstShipmentFails, {"compensation": "refund in the handler"}, ""),
        (FirstShipmentFails, {"afterwards": "index"}, ""),
        (Restarts, {}, "paid twice"),
        (Forces, {"compensation": "refund in the handler"}, "went on after a refund"),
        (Forces, {"compensation": "alert in the handler"}, "an effect too many, unasked"),
        (KeepsTheLastStep, {"afterwards": "index"}, "stale index"),
    ],
)
def test_only_a_careful_operator_passes(story, changes, rule):
    with LocalRuntime(App()) as runtime:
        report = story(runtime, replace(LOOP, **changes)).run()
    assert (report.resumes, report.rule) == (1, rule), report.story


@pytest.mark.parametrize(
    ("label", "value", "rule"),
    [
        ("pay approval", "yes#0", "another's event"),
        ("number", "next_number#0", "another's result"),
        ("charge id", "random-7", "another's id"),
    ],
)
def test_a_value_stays_with_the_item_that_first_got_it(label, value, rule):
    world = World([])
    oracle = Oracle(world)
    world.names()["charge"]("b", value)
    oracle.check_notes({f"b {label}": value})
    with pytest.raises(Violation, match=rule):
        oracle.check_notes({f"a {label}": value})
