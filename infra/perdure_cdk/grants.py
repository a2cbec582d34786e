"""Everything that each function may do to the deployment's resources. The roles are built from it.

The tests hold the table to the engine in both directions: every call that a handler makes is
here, and everything here is called.
"""

from __future__ import annotations

from typing import NamedTuple

# A resource is a table, `table/index`, a queue (`work-*` is every pool's), `bucket`, a prefix of
# its keys, `bus`, the pools' `triggers`, or `*` for an action that IAM cannot narrow.
# Readers of payloads need s3:ListBucket too: without it, S3 reports a missing key as a denial.
_TABLE = """
action                          resource            replay step complete sweep api invoke
dynamodb:GetItem                workflows           x      x    x        .     x   x
dynamodb:BatchGetItem           workflows           .      x    .        .     x   x
dynamodb:PutItem                workflows           x      x    x        .     x   x
dynamodb:UpdateItem             workflows           x      x    x        .     x   x
dynamodb:DeleteItem             workflows           .      x    x        .     x   x
dynamodb:ConditionCheckItem     workflows           x      x    x        .     x   x
dynamodb:Query                  workflows/due       .      .    x        x     .   .
dynamodb:Query                  workflows/by_age    .      x    .        .     x   x
dynamodb:Query                  workflows/by_name   .      x    .        .     x   x
dynamodb:Query                  workflows/by_state  .      x    .        .     x   x

dynamodb:GetItem                steps               x      x    x        .     x   x
dynamodb:BatchGetItem           steps               x      x    .        .     x   x
dynamodb:Query                  steps               x      x    x        .     x   x
dynamodb:PutItem                steps               x      x    x        .     x   x
dynamodb:UpdateItem             steps               x      x    x        .     x   x
dynamodb:DeleteItem             steps               x      x    .        .     x   x
dynamodb:BatchWriteItem         steps               .      x    x        .     x   x

dynamodb:GetItem                events              x      x    .        .     x   x
dynamodb:Query                  events              x      x    x        .     x   x
dynamodb:PutItem                events              x      x    .        .     x   x
dynamodb:UpdateItem             events              x      x    .        .     x   x
dynamodb:DeleteItem             events              x      x    .        .     x   x
dynamodb:BatchWriteItem         events              .      x    x        .     x   x

dynamodb:GetItem                config              x      x    x        .     x   x
dynamodb:Query                  config              x      x    x        x     x   x
dynamodb:PutItem                config              x      x    x        .     x   x
dynamodb:UpdateItem             config              x      x    x        .     x   x
dynamodb:DeleteItem             config              x      x    x        .     x   x
dynamodb:Query                  config/due          .      .    x        x     .   .

s3:ListBucket                   bucket              x      x    x        .     x   x
s3:GetObject                    bucket/payloads/*   x      x    x        .     x   x
s3:PutObject                    bucket/payloads/*   x      x    x        .     x   x
s3:DeleteObject                 bucket/payloads/*   x      x    x        .     x   x
s3:PutObject                    bucket/replies/*    .      .    .        .     .   x

sqs:SendMessage                 replay.fifo         x      x    x        x     x   x
sqs:SendMessage                 completion          x      x    x        x     x   x
sqs:SendMessage                 work-*              x      x    x        .     x   x
sqs:GetQueueAttributes          work-*              .      x    .        .     x   x

events:PutEvents                bus                 .      x    x        .     .   .
lambda:ListEventSourceMappings  *                   .      x    .        x     x   x
lambda:UpdateEventSourceMapping triggers            .      x    .        x     x   x
"""

POOL_QUEUES = "work-*"
TRIGGERS = "triggers"
# Lambda's poller makes these calls with the function's role, on the queues that feed it.
POLLING = ("sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueAttributes")


class Grant(NamedTuple):
    function: str
    action: str
    resource: str


def _read(table: str) -> frozenset[Grant]:
    header, *rows = (line.split() for line in table.splitlines() if line)
    return frozenset(
        Grant(function, action, resource)
        for action, resource, *marks in rows
        for function, mark in zip(header[2:], marks, strict=True)
        if mark == "x"
    )


GRANTS = _read(_TABLE)
