"""Names that are stored stay as format 1 has them, whatever the code calls those things today."""

import json
import zlib

import pytest

from perdure import App, State, StepKind, StepState
from perdure.model import keys, messages, order_log, records, side_records
from perdure.model.records import Step
from perdure.store.calling import PermanentAwsError, StaleRead
from perdure.store.models import SHAPES
from perdure.testing import LocalRuntime
from perdure.values import failures

ATTRIBUTES = {
    records.Workflow: """
        id name state run inbox origin birth created_at generation=0 turn=0 writer='' start_at=0
        began_at=None steps=0 issued=0 frontier=False logged=0 tail=b'' open_steps=0
        oldest_open=0 waits_by_name=False has_children=False events_sent=0 events_taken=0 answers=0
        wakes=0
        due_at=None patrol_at=None alarm_at=None cancel_requested=False rewinding=False
        finishes=0 finished_at=None result=None error=None fatal=None unwanted=None
        retention=None expired=False parent_id=None parent_run=None parent_step=0 hook_of=None
    """,
    records.Step: """
        run number workflow_id kind name state args created_at ordinal=None position=0
        follows=None task='' site=0 digest=None handling=() born=0 generation=0 revision=0
        withdrawn=None function=None pool=None limit_key=None retry=None timeout=300000
        hook=False not_before=0 sent_at=None held_by=None attempts=0 rounds=0 token=None
        claimed_at=0 started_at=None completed_at=None progress=None result=None error=None
        deadline=None event_id=None event_number=None child_id=None child_finishes=0 force=False
        echo_rank=None echo_at=0
    """,
    records.RunInput: """
        run args seeds context=None on_complete=None retry=None pool=None limit_key=None depth=0
        root_run=None descendants=0 continuations=0 lineage=None number=-1
    """,
    order_log.LogPage: "run number entries",
    side_records.PlanRow: "run plan number=-2",
    side_records.BufferedEvent: """
        inbox slot number name sent_at writer value=None error=None event_id=None
    """,
    side_records.EventToken: "inbox slot workflow_id name number=None",
    side_records.DedupKey: "inbox slot",
    side_records.RewindRecord: """
        inbox slot generation state action rewound_at finished_at=None error=None step_name=None
    """,
    side_records.FinishOutbox: """
        scope slot due_at workflow_id name run generation state finished_at finishes=0
        graceful=False has_children=False error_type=None error_step=None parent_id=None
        parent_run=None parent_step=0 outcome=None
    """,
    side_records.RetiredRun: "scope slot due_at run issued=0 has_children=False hook_id=None",
    side_records.PendingUpload: "scope slot due_at owner workflow_id",
    side_records.PoolSettings: """
        scope slot max_parallelism=None was_reset=False log_level=None marker_sent_at=0
        drained_to=0
    """,
    side_records.Limiter: """
        scope slot pool version='' holds='{}' waiting=0 served='' alarm_at=0 due_at=None
    """,
    side_records.Waiter: "scope slot run number limit_key=''",
}

MESSAGES = {
    '"Wake","workflow_id":"w","step":1,"alarm":2': messages.Wake("w", 1, 2),
    '"Work","pool":"p","run":"r","number":1,"called":"k"': messages.Work("p", "r", 1, "k"),
    '"Marker","pool":"p","sent_at":1': messages.QueueProbe("p", 1),
    '"Alarm","workflow_id":"w","at":1': messages.Alarm("w", 1),
    '"Chore","scope":"s","slot":"t"': messages.OutboxTask("s", "t"),
    '"Purge","workflow_id":"w"': messages.Purge("w"),
    '"Sweep","table":"t","shard":"0","until":1,"after":"a"': messages.Sweep("t", "0", 1, "a"),
}


@pytest.mark.parametrize("record", ATTRIBUTES, ids=lambda record: record.__name__)
def test_attributes_keep_their_names_and_defaults(record):
    defaults = SHAPES[record].defaults
    today = {f"{n}={defaults[n]!r}" if n in defaults else n for n in record._fields}
    assert set(ATTRIBUTES[record].split()) <= today


@pytest.mark.parametrize("stored", MESSAGES)
def test_messages_keep_their_kinds_and_fields(stored):
    body = f'{{"format":1,"kind":{stored}}}'
    written = body.replace('"format":1,"kind":"Work"', '"format":2,"kind":"Work"')
    assert messages.encode(MESSAGES[stored]) == written
    assert messages.decode(written) == MESSAGES[stored]
    assert type(messages.decode(body)) is type(MESSAGES[stored])


def test_keys_keep_their_prefixes():
    assert (keys.event_slot(7), keys.rewind_slot(2)) == (f"letter#{7:015}", f"setback#{2:010}")
    assert (keys.TOKEN_PREFIX, keys.DEDUP_PREFIX, keys.WAITER_PREFIX) == ("id#", "key#", "line#")
    scopes = (keys.FINISH_SCOPE, keys.RETIRED_SCOPE, keys.UPLOAD_SCOPE, keys.LIMITER_SCOPE)
    assert scopes == ("finish#", "retired#", "spill#", "gate#")
    assert (keys.POOLS_SCOPE, keys.ONLY_SLOT, keys.PAYLOAD_PREFIX) == ("pools", "-", "payloads/")
    assert (keys.HOOK_PREFIX, keys.PATCH_PREFIX) == ("on_complete:", "patched:")
    limits = (keys.LIMIT_ALL, keys.LIMIT_PER_KEY, keys.LIMIT_RATE)
    assert limits == ("max_parallelism", "max_per_key", "rate")
    assert (keys.INPUT_NUMBER, keys.PLAN_NUMBER, keys.page_number(1)) == (-1, -2, -11)


def _rebuilt(**record):
    data = json.dumps({"type": "Any", "message": "m", "args": ["m"], **record}).encode()
    return failures.rebuild(data, number=0, name="step", attempts=1)


@pytest.mark.parametrize("member", [State.FAILED, StepState.RUNNING, StepKind.QUERY])
def test_a_stored_exception_keeps_the_enums_of_perdure_that_it_holds(member):
    name = ["perdure.records", type(member).__name__, member.name]
    error = _rebuilt(
        classes=[["builtins", "ValueError"]], attributes={"it": member.value}, enums={"it": name}
    )
    assert error.it is member


def test_a_stored_exception_of_the_store_is_still_its_class():
    assert type(_rebuilt(classes=[["perdure.store.calling", "Rejected"]])) is PermanentAwsError
    assert type(_rebuilt(classes=[["perdure.store.calling", "Torn"]])) is StaleRead


def test_a_site_is_a_checksum_of_the_lines_of_the_workflows_own_code():
    app = App()

    @app.action
    def work() -> None: ...

    source = "async def flow(ctx):\n await inner(ctx)\nasync def inner(ctx):\n await ctx.run(work)"
    exec(source, namespace := {"work": work})
    app.workflow(namespace["flow"])
    sites = []

    def note(call, proceed):
        for action in call.params.get("TransactItems", ()):
            if "site" in (item := action.get("Put", {}).get("Item", {})):
                sites.append(SHAPES[Step].from_item(item).site)
        return proceed()

    with LocalRuntime(app) as runtime:
        runtime.account.interceptors.append(note)
        runtime.client.start("flow").result()
    assert sites == [zlib.crc32(b"[4, 2]")]
