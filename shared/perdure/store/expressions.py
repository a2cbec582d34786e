"""Translates writes into DynamoDB's requests, with their expressions and index keys."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from operator import and_
from typing import Any

from pynamodb.expressions.condition import Condition
from pynamodb.expressions.update import Action
from pynamodb.expressions.update import Update as UpdateExpression

from perdure.model.records import Workflow
from perdure.model.topology import Deployment
from perdure.model.writes import (
    AtMost,
    Check,
    Create,
    Delete,
    Fields,
    Foreign,
    Put,
    RowKey,
    Update,
    Write,
)
from perdure.store import shards
from perdure.store.models import SHAPES, Shape


def key_of(row: tuple[Any, ...]) -> RowKey:
    """The key of a record, or the key itself."""
    if isinstance(row, RowKey):
        return row
    return RowKey(type(row), tuple(getattr(row, name) for name in SHAPES[type(row)].key_names))


def render(write: Write, deployment: Deployment) -> tuple[str, dict[str, Any]]:
    """The write's name in a transaction, and its request."""
    if isinstance(write, Foreign):
        return write.action, write.request
    kind, values = key_of(write.row)
    shape = SHAPES[kind]
    request: dict[str, Any] = {"TableName": deployment.table_name(shape.table)}
    names: dict[str, str] = {}
    placeholders: dict[str, Any] = {}

    def with_index_keys(fields: Fields) -> dict[str, Any]:
        shard = shards.shard_of(values[0], deployment.shards)
        derived = shards.due_keys(shard, fields)
        if kind is Workflow:
            derived.update(shards.listing_keys(shard, values[0], fields))
        return {**fields, **derived}

    if isinstance(write, Create | Put):
        action = "Put"
        request["Item"] = shape.to_item(with_index_keys(write.row._asdict()))
    else:
        action = "ConditionCheck" if isinstance(write, Check) else type(write).__name__
        request["Key"] = shape.key(values)
    if isinstance(write, Update):
        changes = shape.with_format(with_index_keys(write.set), write.add)
        actions = _actions(shape, changes, write.add)
        request["UpdateExpression"] = UpdateExpression(*actions).serialize(names, placeholders)
    if (required := _requirement(shape, write)) is not None:
        request["ConditionExpression"] = required.serialize(names, placeholders)
    return action, with_placeholders(request, names, placeholders)


def with_placeholders(
    request: dict[str, Any], names: Mapping[str, str], values: Mapping[str, Any]
) -> dict[str, Any]:
    if names:
        request["ExpressionAttributeNames"] = {alias: name for name, alias in names.items()}
    if values:
        request["ExpressionAttributeValues"] = values
    return request


def conditions(shape: Shape[Any], expect: Fields) -> list[Condition]:
    return [_condition(shape, name, wanted) for name, wanted in expect.items()]


def _requirement(shape: Shape[Any], write: Create | Put | Update | Delete | Check) -> Any:
    partition = shape.attributes[shape.key_names[0]]
    if isinstance(write, Create):
        return partition.does_not_exist()
    if write.expect is None:
        return None
    parts = conditions(shape, write.expect)
    if not (isinstance(write, Update) and write.may_create):
        parts.append(partition.exists())
    return reduce(and_, parts) if parts else None


def _condition(shape: Shape[Any], name: str, wanted: Any) -> Condition:
    attribute = shape.attributes[name]
    default = shape.defaults.get(name)
    if wanted is None:
        return attribute.does_not_exist()
    if isinstance(wanted, AtMost):
        condition: Condition = attribute <= wanted.value
        allows_default = default is not None and default <= wanted.value
    elif isinstance(wanted, set | frozenset):
        condition, allows_default = attribute.is_in(*sorted(wanted)), default in wanted
    else:
        condition, allows_default = attribute == shape.serialize(name, wanted), default == wanted
    return condition | attribute.does_not_exist() if allows_default else condition


def _actions(shape: Shape[Any], changes: Fields, additions: Mapping[str, int]) -> list[Action]:
    attributes = shape.attributes
    actions: list[Action] = [
        attributes[name].set(shape.serialize(name, value))
        if shape.stored(name, value)
        else attributes[name].remove()
        for name, value in changes.items()
    ]
    return actions + [attributes[name].add(amount) for name, amount in additions.items()]
