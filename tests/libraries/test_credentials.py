"""No credential of a failed request is in any row, object, export or log line."""

import json
import subprocess
import urllib.request
import zlib
from base64 import b64encode
from contextlib import closing

import anthropic
import boto3
import httpx
import openai
import pydantic
import pytest
import requests
from botocore.exceptions import ClientError

from perdure import App, AttributeNotStored, Completion, Context
from perdure.values.failures import capture, describe
from tests.behaviour.looking import failure, leftovers

# No pattern knows this one for a key by its looks.
SECRET = "zq81hushhush77x"
BASIC = b64encode(f"ann:{SECRET}".encode()).decode()
ECHO = {"error": {"message": f"We do not know {SECRET}."}}
HI = [{"role": "user", "content": "hi"}]


class Settings(pydantic.BaseModel):
    api_key: str = pydantic.Field(min_length=100)
    region: str


def with_openai(url):
    with openai.OpenAI(base_url=url, api_key=SECRET, max_retries=0) as client:
        client.chat.completions.create(model="m", messages=HI)


def with_anthropic(url):
    with anthropic.Anthropic(base_url=url, api_key=SECRET, max_retries=0) as client:
        client.messages.create(model="m", max_tokens=9, messages=HI)


@pytest.fixture
def s3_refusal(provider):
    """Made before the runtime starts, whose mock would answer in the provider's place."""
    canonical = f"GET\nx-amz-security-token:{SECRET}\n"
    body = (
        f"<Error><Code>SignatureDoesNotMatch</Code><Token-0>{SECRET}</Token-0>"
        f"<CanonicalRequest>{canonical}</CanonicalRequest>"
        f"<CanonicalRequestBytes>{canonical.encode().hex(' ')}</CanonicalRequestBytes></Error>"
    )
    provider.answer(body.encode(), status=403)
    session = boto3.Session("testing", "testing", aws_session_token=SECRET)
    s3 = session.client("s3", endpoint_url=provider.url)
    with closing(s3), pytest.raises(ClientError, match="SignatureDoesNotMatch") as caught:
        s3.get_object(Bucket="bucket", Key="key")
    assert provider.requests[0].headers["x-amz-security-token"] == SECRET
    return caught.value


def with_own_error(url):
    response = requests.get(url, headers={"X-Acme-Auth": SECRET}, timeout=60)
    raise RuntimeError(response.text)


def by_httpx(url, **options):
    httpx.post(url, verify=False, **options).raise_for_status()


def by_requests(url, **options):
    requests.post(url, timeout=60, **options).raise_for_status()


def through(send):
    return [
        lambda url: send(url, headers={"Authorization": f"Bearer {SECRET}"}),
        lambda url: send(url, headers={"Cookie": f"theme=dark; sid={SECRET}"}),
        lambda url: send(url, auth=("ann", SECRET)),
        lambda url: send(url.replace("//", f"//ann:{SECRET}@")),
        lambda url: send(f"{url}/?q=1&key={SECRET}"),
        lambda url: send(f"{url}/?X-Amz-Signature={SECRET}", data={"client_secret": SECRET}),
        lambda url: send(url, headers={"x-api-key": f"{SECRET}\n"}),
    ]


CALLS = [
    *through(by_httpx),
    *through(by_requests),
    with_openai,
    with_anthropic,
    with_own_error,
    lambda url: urllib.request.urlopen(urllib.request.Request(url, headers={"api-key": SECRET})),
    lambda url: subprocess.run(["false", "--password", SECRET, f"--token={SECRET}"], check=True),
    lambda url: subprocess.run(["false", "-u", "ann:hushhush"], check=True),
    lambda url: Settings(api_key=SECRET * 5),
    lambda url: Settings.model_validate_json(f'{{"{"x" * 50}": 1, "api_key": "{SECRET * 5}"'),
]


def everything_stored(runtime):
    """Every row and object, decompressed, and every log line."""
    s3, parts = boto3.client("s3"), [json.dumps(runtime.logs).encode()]
    for item in leftovers(runtime):
        if "ETag" in item:
            blobs = [
                s3.get_object(Bucket=runtime.deployment.bucket, Key=item["Key"])["Body"].read()
            ]
        else:
            blobs = [value["B"] for value in item.values() if "B" in value]
        parts.append(repr(item).encode())
        parts += [zlib.decompress(blob[1:]) if blob[:2] == b"zx" else blob for blob in blobs]
    return b"\n".join(parts).decode(errors="replace")


def test_nothing_stored_or_logged_has_a_credential(app, launch, provider, s3_refusal):
    runtime, told = launch(app), []
    client = runtime.client

    @app.action
    def call(index: int) -> None:
        CALLS[index](provider.url)

    @app.action
    def download() -> None:
        raise s3_refusal

    @app.action
    def tell(completion: Completion) -> None:
        told.append(completion.error)

    @app.workflow
    async def try_all(ctx: Context) -> None:
        errors = []
        for step, *args in [*((call, index) for index in range(len(CALLS))), (download,)]:
            try:
                await ctx.run(step, *args)
            except Exception as error:
                ctx.logger.exception("refused: %r", error, attributes=vars(error))
                errors.append(error)
        raise ExceptionGroup("all refused", errors)

    cookie = {"set-cookie": f"sid=other{SECRET[4:]}"}
    provider.answer(ECHO, status=401, headers=cookie, times=len(CALLS))
    handle = client.options(on_complete=tell).start(try_all)
    assert failure(handle).message == f"all refused ({len(CALLS) + 1} sub-exceptions)"
    runtime.run_until_idle()
    stored = everything_stored(runtime)
    found = "\n".join([stored, json.dumps(client.export(handle.id)), repr(told)])
    assert "We do not know REDACTED." in stored
    assert "SignatureDoesNotMatch" in stored
    for form in ("hushhush", BASIC, b"hushhush".hex(" ")):
        assert form not in found, found[max(0, found.index(form) - 300) :][:400]


def test_a_requests_headers_are_refused_and_not_empty(app, client, provider):
    @app.action
    def call() -> None:
        by_httpx(provider.url, headers={"x-tenant": "acme"})

    @app.workflow
    async def inspect(ctx: Context) -> str:
        try:
            await ctx.run(call)
        except httpx.HTTPStatusError as error:
            with pytest.raises(AttributeNotStored) as refusal:
                error.request.headers.get("x-tenant")
        return str(refusal.value)

    provider.answer(status=500)
    assert "request.headers was not stored" in client.start(inspect).result()


@pytest.mark.parametrize(
    ("text", "stored"),
    [
        ("postgres://app:hunter2@db/shop", "postgres://REDACTED@db/shop"),
        ("redis://:a/b#c@cache:6379/0", "redis://REDACTED@cache:6379/0"),
        ("é [('X-Api-Key', 'abcdefg1')]", "é [('X-Api-Key', 'REDACTED')]"),
        ("SECRET_KEY=abc", "SECRET_KEY=REDACTED"),
        ("host=db password=hunter2 port=1", "host=db password=REDACTED port=1"),
        ("url: /v1?api_key=abc&page=2 (Caused", "url: /v1?api_key=REDACTED&page=2 (Caused"),
        ("{'Authorization': 'Basic YTpi', 'a': 1}", "{'Authorization': 'REDACTED', 'a': 1}"),
        ('{"access_token":"a\\"b","n":"1"}', '{"access_token":"REDACTED","n":"1"}'),
        ("Authorization: Token abcdefghij", "Authorization: Token REDACTED"),
        ("Cookie: a=b; c=d\nHost: e", "Cookie: REDACTED\nHost: e"),
        ("https://hooks.slack.com/services/T0/B0/x1", "https://hooks.slack.com/services/REDACTED"),
        ("the key in-the-environment is bad", "the key REDACTED is bad"),
    ],
)
def test_a_credential_in_a_message_is_replaced(monkeypatch, text, stored):
    monkeypatch.setenv("ACME_API_KEY", "in-the-environment")
    assert describe(capture(ValueError(text))).message == stored


def test_what_only_sounds_like_a_credential_is_kept():
    error = ValueError("password: too short; see https://a.test/b@c?page_token=p2&code=US&monkey=1")
    kept = {"token": "}", "key": "reports/2024/summary.pdf", "max_tokens": "9", "NextToken": "n"}
    kept["challenge"] = 'Bearer resource_metadata="http://a.test:80/b@c"'
    kept["missing"] = ["password", "date_of_birth"]
    kept["headers"] = {"x-ratelimit-remaining-tokens": "5", "idempotency-key": "order-81"}
    vars(error).update(kept)
    info = describe(capture(error))
    assert (info.message, info.data) == (str(error), kept)


def test_a_result_that_is_kept_for_a_resume_is_not_redacted(launch):
    def release(annotation):
        app = App()

        def sign_in():
            return {"access_token": SECRET}

        sign_in.__annotations__["return"] = annotation
        step = app.action(sign_in)

        @app.workflow
        async def visit(ctx: Context) -> dict[str, str]:
            return await ctx.run(step)

        return app

    runtime = launch(release(int))
    handle = runtime.client.start("visit")
    assert failure(handle).data == {}
    runtime.deploy(release(dict[str, str]))
    runtime.client.resume(handle.id)
    assert handle.result() == {"access_token": SECRET}
