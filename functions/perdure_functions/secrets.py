"""Reads the secrets that the step function's environment points to. No error shows a value."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from perdure.model.topology import SECRET_PREFIX, SecretSource

# In a VPC with no route to the service, the error should come in seconds.
_CONFIG = Config(connect_timeout=3, read_timeout=10, retries={"mode": "standard"})


class SecretUnreadable(Exception):
    """The step function cannot start, so it has claimed nothing."""

    def __init__(self, name: str, source: SecretSource, cause: str) -> None:
        super().__init__(
            f"Cannot read the secret {name} from {source.service} ({source.id}). {cause} "
            "Steps wait until it can be read, and spend no attempt."
        )


def read(environment: Mapping[str, str]) -> dict[str, str]:
    """Each secret's value, by the name of its variable."""
    session, values = None, {}
    for variable, text in environment.items():
        if variable.startswith(SECRET_PREFIX):
            session = session or boto3.Session()
            name = variable.removeprefix(SECRET_PREFIX)
            values[name] = _value(session, name, SecretSource.from_text(text))
    return values


def _value(session: boto3.Session, name: str, source: SecretSource) -> str:
    try:
        value = _fetch(session, source)
    except (BotoCoreError, ClientError) as error:
        advice = "Check that it exists, and that the step function can reach and decrypt it."
        raise SecretUnreadable(name, source, f"{str(error).rstrip('.')}. {advice}") from error
    if value is not None and source.field and (value := _field(value, source.field)) is None:
        cause = f"It is not a JSON object with text or a number under {source.field!r}."
        raise SecretUnreadable(name, source, cause)
    if value is None or "\0" in value:
        raise SecretUnreadable(name, source, "It is binary, and a variable holds only text.")
    return value


def _fetch(session: boto3.Session, source: SecretSource) -> str | None:
    region = source.id.split(":")[3] if source.id.startswith("arn:") else None
    make: Any = session.client
    client = make(source.service, region, config=_CONFIG)
    if source.service == "ssm":
        return str(client.get_parameter(Name=source.id, WithDecryption=True)["Parameter"]["Value"])
    text: str | None = client.get_secret_value(SecretId=source.id).get("SecretString")
    return text


def _field(text: str, field: str) -> str | None:
    try:
        value = json.loads(text, parse_int=str, parse_float=str)[field]
    except (ValueError, LookupError, TypeError):
        return None
    return value if isinstance(value, str) else None
