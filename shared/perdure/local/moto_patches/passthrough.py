"""Lets users' calls to some services out of the mock, with their own settings and the real time.

The environment is left as it is, so that every SDK finds the user's credentials in its usual way.
Each call is still decided alone: it leaves only if its service is named and its client is no
client of Perdure's, or if botocore makes it to fetch the credentials for such a call.
"""

from __future__ import annotations

import difflib
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import botocore.credentials
import botocore.session
import time_machine
from botocore.auth import SigV4Auth
from botocore.client import BaseClient
from botocore.config import Config
from botocore.credentials import Credentials
from botocore.exceptions import BotoCoreError
from botocore.signers import RequestSigner, S3PostPresigner

from perdure.errors import InvalidRequest
from perdure.local.moto_patches.patching import Patches

DUMMY = Credentials("testing", "testing")

_OWN = "_perdure_own"
_USUAL_ENDPOINT = Config(ignore_configured_endpoint_urls=True)  # type: ignore[call-arg]
_is_leaving = ContextVar("perdure_leaving", default=False)
_is_fetching_credentials = ContextVar("perdure_fetching_credentials", default=False)
_has_real_time = ContextVar("perdure_real_time", default=False)


def checked_services(services: Iterable[str]) -> frozenset[str]:
    if isinstance(services, str) or not isinstance(services, Iterable):
        raise InvalidRequest(
            f'passthrough is a list of services, as in ["bedrock-runtime"], not {services!r:.80}.'
        )
    names = list(services)
    for name in names:
        if name not in _services():
            close = difflib.get_close_matches(str(name)[:80].lower(), _services(), n=3)
            hint = f"Did you mean {' or '.join(close)}?" if close else "Name it as boto3 does."
            raise InvalidRequest(f"Cannot pass {name!r:.80} through: it is no AWS service. {hint}")
    return frozenset(names)


def users_region() -> str | None:
    try:
        region: str | None = botocore.session.Session().get_config_variable("region")
    except BotoCoreError as error:
        raise InvalidRequest(f"passthrough cannot use your AWS settings: {error}") from None
    return region


def own_session() -> botocore.session.Session:
    """For Perdure's clients. It reads none of the user's files, profile or endpoints."""
    fixed = {
        "profile": None,
        "config_file": os.devnull,
        "credentials_file": os.devnull,
        "ignore_configured_endpoint_urls": True,
    }
    variables: Any = {name: (None, None, value, None) for name, value in fixed.items()}
    return botocore.session.Session(variables)


def mark_as_own(client: BaseClient) -> None:
    setattr(client, _OWN, True)


def apply(patches: Patches, services: frozenset[str], region: str) -> None:
    ids = {own_session().get_service_model(name).service_id for name in services}

    def create_client(
        original: Any,
        session: Any,
        service_name: str,
        region_name: str | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        config = kwargs.get("config") or Config()
        # As on Lambda, there is always a region.
        where = region_name or vars(config)["region_name"] or session.get_config_variable("region")
        if service_name not in services and not _is_fetching_credentials.get() and not args:
            # It will reach moto, so no credentials are fetched for it.
            kwargs.update(
                aws_access_key_id=DUMMY.access_key, aws_secret_access_key=DUMMY.secret_key
            )
            kwargs["config"] = _USUAL_ENDPOINT.merge(config)
        return original(session, service_name, where or region, *args, **kwargs)

    def make_api_call(original: Any, client: Any, *args: Any, **kwargs: Any) -> Any:
        is_named = client.meta.service_model.service_name in services
        leaves = (is_named or _is_fetching_credentials.get()) and not hasattr(client, _OWN)
        # Set for every call, since a real upload's callback may make a mocked one.
        with _set(_is_leaving, leaves):
            return original(client, *args, **kwargs)

    def credentials(signer: Any) -> Any:
        is_real = _is_leaving.get() or signer._service_id in ids
        return vars(signer)["_credentials"] if is_real else DUMMY

    def time_ns(original: Any, traveller: Any) -> Any:
        real = time_machine.escape_hatch.time
        return real.time_ns() if _has_real_time.get() else original(traveller)

    patches.wrap(botocore.session.Session, "create_client", create_client)
    patches.wrap(BaseClient, "_make_api_call", make_api_call)
    patches.set(RequestSigner, "_credentials", signing_with(credentials))
    patches.wrap(time_machine.Traveller, "time_ns", time_ns)
    # A role or a single sign-on is asked for credentials, whichever services are named.
    for kind in vars(botocore.credentials).values():
        if isinstance(kind, type) and "_refresh" in vars(kind):
            patches.wrap(kind, "_refresh", _refresh)
    # AWS refuses a signature from the virtual clock's time. Some SDKs use only botocore's signer.
    patches.wrap(RequestSigner, "sign", _in_real_time)
    patches.wrap(SigV4Auth, "add_auth", _in_real_time)
    patches.wrap(S3PostPresigner, "generate_presigned_post", _in_real_time)


def is_leaving() -> bool:
    return _is_leaving.get()


def signing_with(credentials: Callable[[Any], Any]) -> property:
    """For `RequestSigner._credentials`. Each signer keeps its own for when the mock has gone."""
    return property(credentials, lambda signer, own: vars(signer).update(_credentials=own))


def _refresh(original: Any, *args: Any, **kwargs: Any) -> Any:
    with _set(_is_fetching_credentials, True), _set(_has_real_time, True):
        return original(*args, **kwargs)


def _in_real_time(original: Any, *args: Any, **kwargs: Any) -> Any:
    with _set(_has_real_time, True):
        return original(*args, **kwargs)


@contextmanager
def _set(flag: ContextVar[bool], value: bool) -> Iterator[None]:
    token = flag.set(value)
    try:
        yield
    finally:
        flag.reset(token)


@functools.cache
def _services() -> list[str]:
    return list(own_session().get_available_services())
