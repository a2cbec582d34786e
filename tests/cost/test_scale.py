"""What keeps a large deployment's own keys and functions from being its ceiling."""

from botocore.exceptions import ClientError

from benchmarks import replayer, workloads
from benchmarks.rig import rig
from benchmarks.runs import measured
from perdure.model.clock import SECOND
from perdure.replay.endings import Completed


def test_a_slow_sweep_hands_its_other_shards_on():
    queries = []

    def slow(call, proceed):
        if call.params.get("IndexName") == "due":
            shard = call.params["ExpressionAttributeValues"][":partition"]["S"]
            queries.append((call.function, call.params["TableName"], shard))
            bench.clock.move_to(bench.clock.now() + SECOND)
        return proceed()

    with rig() as bench:
        bench.account.interceptors.append(slow)
        bench.idle(60 * SECOND)
    timed = [query for query in queries if query[2] != "blocked"]
    assert [function for function, *_ in timed] == ["sweep"] * 2 + ["complete"] * 6
    assert len({(table, shard) for _, table, shard in timed}) == 8


def test_a_container_that_is_throttled_on_the_settings_reads_them_less_often():
    def reads_of_settings(throttled):
        answered, refused = [], []

        def hot_key(call, proceed):
            if call.function == "step" and call.operation == "UpdateItem":
                bench.clock.move_to(bench.clock.now() + SECOND // 2)
            if call.function == "step" and "'pools'" in repr(call.params):
                if throttled and len(refused) == len(answered):
                    refused.append(call)
                    raise ClientError({"Error": {"Code": "ThrottlingException"}}, call.operation)
                answered.append(call)
            return proceed()

        with rig() as bench:
            bench.account.interceptors.append(hot_key)
            bench.run(workloads.chain, 50)
        return len(answered)

    assert reads_of_settings(throttled=False) >= 12
    assert reads_of_settings(throttled=True) == 2


def test_a_journal_replays_from_the_bytes_that_dynamodb_sends(tmp_path):
    """The local runtime skips HTTP, and with it the store's own parsing of a Query's page."""
    measured(workloads.typed_chain, 30).save(tmp_path)
    run = replayer.Replayer(tmp_path).from_wire()
    assert run.execution.ending == Completed(b"30")
    run.discard()
