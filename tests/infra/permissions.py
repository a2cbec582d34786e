"""Turns the calls that handlers make into the grants that IAM would ask of their roles.

moto cannot check policies, so tests hold recorded calls to `perdure_cdk.grants.GRANTS`, and
test_permissions.py holds the synthesized roles to the same table.
"""

from perdure.model.topology import TABLES
from perdure_cdk.grants import GRANTS, POLLING, POOL_QUEUES, TRIGGERS, Grant

# A transaction is not an action of its own: each of its items needs one.
_ITEM_ACTIONS = {
    "Put": "PutItem",
    "Update": "UpdateItem",
    "Delete": "DeleteItem",
    "ConditionCheck": "ConditionCheckItem",
}
# A worker fills its free slots with what its role is given for the trigger's polling.
_REFILLING = {Grant("step", action, POOL_QUEUES) for action in POLLING}


def needed(calls, deployment):
    """The grants that `calls` use. What a step does to a table of the user's is theirs to grant."""
    tables = {deployment.table_name(table): table.name for table in TABLES}
    return {
        Grant(call.function, f"{call.service}:{action}", resource)
        for call in calls
        for action, resource in _requests(call, deployment, tables)
        if not (call.function == "step" and resource.startswith("foreign table"))
    }


def denied(calls, deployment):
    """The grants that `calls` need and their functions' roles lack."""
    return sorted(needed(calls, deployment) - GRANTS - _REFILLING)


def _requests(call, deployment, tables):
    def table(name):
        return tables.get(name, f"foreign table {name}")

    def bucket():
        return "bucket" if params["Bucket"] == deployment.bucket else params["Bucket"]

    def objects(key):
        return f"{bucket()}/{key.partition('/')[0]}/*"

    params = call.params
    match call.service, call.operation:
        case "dynamodb", "TransactWriteItems":
            return [
                (_ITEM_ACTIONS[kind], table(item["TableName"]))
                for entry in params["TransactItems"]
                for kind, item in entry.items()
            ]
        case "dynamodb", "BatchGetItem" | "BatchWriteItem":
            return [(call.operation, table(name)) for name in params["RequestItems"]]
        case "dynamodb", _:
            index = f"/{params['IndexName']}" if "IndexName" in params else ""
            return [(call.operation, table(params["TableName"]) + index)]
        case "sqs", _:
            queue = params["QueueUrl"].removeprefix(deployment.queue_url_prefix)
            queue = POOL_QUEUES if queue.startswith("work-") else queue
            return [(call.operation.removesuffix("Batch"), queue)]
        case "s3", "ListObjectsV2":
            return [("ListBucket", bucket())]
        case "s3", "DeleteObjects":
            return [("DeleteObject", objects(each["Key"])) for each in params["Delete"]["Objects"]]
        case "s3", "GetObject":
            # Only a caller that may list the bucket is told that a key is missing.
            return [("GetObject", objects(params["Key"])), ("ListBucket", bucket())]
        case "s3", "PutObject":
            return [("PutObject", objects(params["Key"]))]
        case "events", "PutEvents":
            buses = {entry.get("EventBusName", "default") for entry in params["Entries"]}
            return [("PutEvents", "bus" if bus == deployment.event_bus else bus) for bus in buses]
        case "lambda", "ListEventSourceMappings":
            return [(call.operation, "*")]
        case "lambda", "UpdateEventSourceMapping":
            return [(call.operation, TRIGGERS)]
    raise AssertionError(f"Teach {__name__} what {call.service} {call.operation} needs from IAM.")
