"""The smoke test, against the local runtime and the answers that Lambda gives of an account."""

import boto3
import pytest
from botocore.stub import Stubber

from perdure import App, Pool, smoke
from perdure.testing import LocalRuntime


@pytest.fixture
def client():
    app = App(pools=[Pool("llm", 100)])
    smoke.register(app)
    with LocalRuntime(app) as runtime:
        yield runtime.client


def test_every_check_passes_and_leaves_nothing(client):
    lines = []
    assert smoke.run(client, report=lines.append)
    assert any(line.startswith("ok      a fan-out of 50 steps") for line in lines)
    assert client.list_workflows().items == []


def test_the_accounts_concurrency_is_compared_with_the_limits_in_force(client):
    lambdas = boto3.client("lambda")
    with Stubber(lambdas) as account:

        def compared(unreserved):
            limit = {"ConcurrentExecutions": 1000, "UnreservedConcurrentExecutions": unreserved}
            account.add_response("get_account_settings", {"AccountLimit": limit})
            return smoke.compare_concurrency(client, lambdas)

        assert compared(130).startswith("ok ")
        assert compared(129).startswith("WARNING")
        assert "is 10, but full pools (llm: 100, default: 25) and" in compared(10)
        client.configure("llm", max_parallelism=2)
        client.configure(max_parallelism=3)
        assert compared(10).startswith("ok ")
        account.add_client_error("get_account_settings", "AccessDeniedException")
        line = smoke.compare_concurrency(client, lambdas)
    assert line.startswith("WARNING")
    assert "AccessDeniedException" in line
