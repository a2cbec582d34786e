"""Every reach into moto's internals. All of it is undone on leaving `mocked`.

The patches make moto safe for threads, as strict as AWS where the engine relies on it, and about
as fast at any size. They replace much of its storage and its SQS: see docs/testing.md.
"""

from perdure.local.moto_patches.dynamodb_rows import Rows, table_names
from perdure.local.moto_patches.s3 import create_bucket
from perdure.local.moto_patches.sqs import Backlog
from perdure.local.moto_patches.transport import ACCOUNT_ID, LOCK, connect_directly, mocked

__all__ = [
    "ACCOUNT_ID",
    "LOCK",
    "Backlog",
    "Rows",
    "connect_directly",
    "create_bucket",
    "mocked",
    "table_names",
]
