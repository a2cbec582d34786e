"""moto's DynamoDB, reached by the shortest way, with a record of which items each write replaced.

moto evaluates every condition, update and query. The commonest requests skip only its HTTP layer,
and a query is not evaluated again while its table is unchanged.
"""

from contextlib import contextmanager
from functools import cache

from botocore.exceptions import ClientError
from moto.dynamodb.exceptions import ConditionalCheckFailed, TransactionCanceledException
from moto.dynamodb.models import dynamodb_backends

from perdure.local.account import mocked_account
from perdure.local.moto_patches import ACCOUNT_ID
from perdure.local.moto_patches import dynamodb_rows as storage
from perdure.model import topology

LEDGER = "ledger"
TRANSACTION = "TransactWriteItems"


@contextmanager
def provisioned():
    """An account whose tables any number of runs use, one after another."""
    with mocked_account() as account:
        account.client("dynamodb").create_table(
            TableName=LEDGER,
            BillingMode="PAY_PER_REQUEST",
            KeySchema=[{"AttributeName": "key", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "key", "AttributeType": "S"}],
        )
        yield account


def refusal(operation, code, status=400, **more):
    response = {"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": status}, **more}
    return ClientError(response, operation)


def cancellation(reasons):
    listed = [{"Code": reason} for reason in reasons]
    return refusal(TRANSACTION, "TransactionCanceledException", CancellationReasons=listed)


class Backend:
    """Starts with empty tables. `names` has each table's name in the topology."""

    def __init__(self, account):
        self._client = account.client("dynamodb")
        self._model = cache(self._client.meta.service_model.operation_model)
        self._moto = dynamodb_backends[ACCOUNT_ID][account.region]
        names = {account.deployment.table_name(table): table.name for table in topology.TABLES}
        self.names = {**names, LEDGER: LEDGER}
        self.tables = {name: self._moto.get_table(name) for name in self.names}
        self._answers = {name: {} for name in self.names}
        for table in self.tables.values():
            table.items.clear()
            storage._notes.pop(table, None)

    def read(self, operation, request):
        if operation == "GetItem":
            found = self._moto.get_item(request["TableName"], request["Key"])
            return {} if found is None else {"Item": item_of(found)}
        if operation != "Query":
            return self._request(operation, request)
        answers, question = self._answers[request["TableName"]], repr(request)
        if question not in answers:
            answers[question] = self._request(operation, request)
        return answers[question]

    def write(self, operation, request):
        """The reply, and each change as (table, key, old, new), in moto's own terms."""
        storage._undo_logs.append(log := [])
        try:
            reply = self._write(operation, request)
        finally:
            storage._undo_logs.pop()
        before = {}
        for table, key, old in log:
            before.setdefault((table, key), old)
            self._answers[table.name].clear()
        return reply, [(*place, old, storage._stored(*place)) for place, old in before.items()]

    def stored(self, name, fields):
        """The item that has the key in these fields."""
        key = {each: fields[each] for each in self.tables[name].table_key_attrs}
        return item_of(self._moto.get_item(name, key))

    def show(self, table, key, item):
        """Let readers see this version of an item. Returns the one that they saw until now."""
        shown = storage._stored(table, key)
        storage._store(table, key, item)
        storage._replaced(table, key, shown, turnover=False)
        self._answers[table.name].clear()
        return shown

    def _write(self, operation, request):
        try:
            if operation == TRANSACTION:
                self._moto.transact_write_items(request["TransactItems"])
                return {}
            if operation == "UpdateItem":
                updated = self._moto.update_item(
                    request["TableName"],
                    request["Key"],
                    update_expression=request["UpdateExpression"],
                    condition_expression=request.get("ConditionExpression"),
                    expression_attribute_names=request.get("ExpressionAttributeNames"),
                    expression_attribute_values=request.get("ExpressionAttributeValues"),
                )
                return {"Attributes": item_of(updated)}
        except ConditionalCheckFailed:
            raise refusal(operation, "ConditionalCheckFailedException") from None
        except TransactionCanceledException as error:
            raise cancellation(error.message.rpartition("[")[2][:-1].split(", ")) from None
        return self._request(operation, request)

    def _request(self, operation, request):
        status, reply = self._client._make_request(self._model(operation), {"params": request}, {})
        if status.status_code != 200:
            raise ClientError(reply, operation)
        return reply


def item_of(stored):
    """As botocore would return it."""
    return stored and {
        name: {value.type: value.value if value.type != "L" else _listed(value)}
        for name, value in stored.attrs.items()
    }


def _listed(value):
    return [{each.type: each.value} for each in value.value]
