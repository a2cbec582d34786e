"""Calls and dollars, which are the same on every machine. `make bench` has the full sizes."""

import pytest

from benchmarks import figures, workloads
from benchmarks.cost import per_step
from benchmarks.idle import while_waiting
from benchmarks.prices import Charge
from benchmarks.runs import measured
from perdure.model.clock import MINUTE


def test_a_three_step_workflow_from_its_start_to_its_published_finish():
    bill = measured(workloads.chain, 3).usage.bill
    assert bill.units == {
        # A start of 3 rows and 2 turns of 2, doubled. A claim, 3 results, and 2 for the finish.
        Charge.WRITE: 2 * (3 + 2 * 2) + 1 + 3 + 2,
        # It enters 4 indexes, leaves one and moves in one.
        Charge.INDEX_WRITE: 4 + 1 + 2,
        # Settings, for each of 2 functions. The workflow and its journal.
        Charge.READ: 2 + 2,
        Charge.SQS: 3,
        Charge.LAMBDA: 2,
        Charge.EVENT: 1,
    }
    assert bill.dollars_per_million <= figures.THREE_STEP_WORKFLOW


def test_one_more_sequential_step_is_two_round_trips_and_no_message():
    short, longer = (measured(workloads.chain, steps).usage.bill.calls for steps in (3, 23))
    assert longer - short == {
        ("dynamodb", "UpdateItem"): 20,
        ("dynamodb", "TransactWriteItems"): 20,
    }


def test_a_sequential_step_is_within_its_price():
    bill = measured(workloads.chain, 200).usage.bill
    assert bill.dollars_per_million / 200 <= figures.SEQUENTIAL_STEP


@pytest.mark.parametrize(
    ("workflow", "containers"),
    [(workloads.fan_out, 1), (workloads.window, 4)],
    ids=["gather", "map on 4 containers"],
)
def test_a_fan_out_step_is_within_its_price_even_with_a_turn_for_each_result(workflow, containers):
    bill = measured(workflow, 250, containers).usage.bill
    assert bill.dollars_per_million / 250 <= figures.FAN_OUT_STEP


@pytest.mark.parametrize("workflow", [workloads.chain, workloads.fan_out])
def test_a_step_costs_no_more_in_a_longer_run(workflow):
    small, large = (
        per_step(measured(workflow, steps, results_per_turn=10).usage, steps) for steps in (40, 400)
    )
    for name in ("calls", "read units", "write units"):
        assert large[name] <= small[name] * (1 + figures.GROWTH), name


def test_a_turn_takes_a_whole_batch_of_results():
    bill = measured(workloads.fan_out, 400, results_per_turn=10).usage.bill
    # Each step's claim and result, and then a tenth of a turn.
    writes = bill.calls["dynamodb", "UpdateItem"] + bill.calls["dynamodb", "TransactWriteItems"]
    assert writes <= 400 * 2.15


def test_waiting_workflows_add_nothing_to_an_idle_stacks_bill():
    empty, waiting = (while_waiting(count, 70 * MINUTE).bill for count in (0, 10))
    assert (waiting.calls, waiting.units) == (empty.calls, empty.units)
    # Each sweep: 4 shards of 2 tables, the blocked workflows and the settings.
    assert empty.calls == {("dynamodb", "Query"): 70 * 10}
