"""The dev server runs steps on many threads, and they share one module's async clients."""

import signal

from tests.libraries.provider import Provider

FLOWS = """
import httpx
from perdure import App, current_step

app = App()
http = httpx.AsyncClient(base_url={url!r}, verify=False, trust_env=False)


@app.action
async def fetch(_: int) -> str:
    return (await http.get("/")).json()["text"]


@app.action
async def close() -> None:
    await http.aclose()


@app.action
async def echo(texts: list[str]) -> list[str]:
    return texts


@app.action(timeout=30)
async def delegate(texts: list[str]) -> list[str]:
    return current_step().client.start(echo, texts).result()


@app.workflow
async def fetch_all(ctx) -> list[str]:
    texts = await ctx.map(fetch, range(6))
    await ctx.run(close)
    return await ctx.run(delegate, texts)
"""


def test_async_steps_share_a_client_and_may_wait_for_one_another(tmp_path, launch):
    with Provider() as provider:
        (tmp_path / "shop").mkdir()
        (tmp_path / "shop" / "flows.py").write_text(FLOWS.format(url=provider.url))
        server = launch().ready()

        assert server.client.start("fetch_all").result(60) == ["Hello."] * 6

    assert len(provider.requests) == 6
    assert server.end(signal.SIGINT) == 0
    assert "Warning" not in "".join(server.said)
