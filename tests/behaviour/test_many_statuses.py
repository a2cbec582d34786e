"""The status of several workflows, in one call."""

import pytest

from perdure import InvalidRequest, ValueTooLarge


def test_statuses_come_by_id_in_order_without_the_unknown(runtime, client, do, broken):
    broken.add("b")
    a, b = (each.id for each in client.start_many(do, ["a", "b"]))
    c = client.options(create_only=True).start(do, "c").id
    runtime.run_until_idle()
    runtime.calls.clear()
    found = client.status_many([c, "nobody", a, b, a])
    assert [call.operation for call in runtime.calls].count("BatchGetItem") == 2
    assert [(id, each.state) for id, each in found.items()] == [
        (c, "created"),
        (a, "completed"),
        (b, "failed"),
    ]
    assert (found[a], found[b]) == (client.status(a), client.status(b))
    assert client.status_many([]) == {}
    assert list(client.status_many([*map(str, range(150)), a])) == [a]


def test_what_is_not_a_list_of_ids_is_refused(client, do):
    handle = client.start(do, "a")
    with pytest.raises(InvalidRequest, match="must be a list"):
        client.status_many(handle.id)
    with pytest.raises(InvalidRequest, match="An id must be a non-empty string"):
        client.status_many([handle])
    with pytest.raises(InvalidRequest, match="at most 100"):
        client.call("status_many", ids=["a"] * 101)


def test_a_reply_that_would_be_too_large_is_refused_not_cut(client, do, monkeypatch):
    ids = [each.id for each in client.start_many(do, ["a" * 100] * 3)]
    monkeypatch.setattr("perdure.operations.inspection._PAGE_BYTES", 150)
    with pytest.raises(ValueTooLarge, match="fewer ids"):
        client.status_many(ids)
