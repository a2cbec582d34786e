"""Most tests store no object, so they need not pay for an S3 client and a request."""

from moto.core.models import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends
from moto.utilities.utils import get_partition

from perdure.local.moto_patches.patching import LOCK


def create_bucket(name: str, region: str) -> None:
    with LOCK:
        s3_backends[DEFAULT_ACCOUNT_ID][get_partition(region)].create_bucket(name, region)
