"""A client reaches the place that was named, or says why it cannot."""

import asyncio

import pytest

from perdure import AsyncClient, Client, InvalidRequest, Unavailable
from perdure.client import place
from perdure.console import wsgi
from tests.cli import terminal


@pytest.fixture
def url(runtime):
    def transport(request):
        runtime.run_until_idle()
        return runtime.invoke(request)

    with terminal.serving(wsgi(Client(transport))) as url:
        yield url


def test_a_url_overrides_the_environment(shop, url, deaf, monkeypatch):
    monkeypatch.setenv("PERDURE_URL", deaf)
    monkeypatch.setenv("PERDURE_STACK", "Shop")

    assert Client.connect(url=url, app=shop.app).start("order", 2).result() == (2, 4)


def test_with_no_argument_the_environment_says_where(shop, url, monkeypatch):
    monkeypatch.setenv("PERDURE_URL", url)

    async def main():
        handle = await AsyncClient.connect().start(shop.order, 3)
        return await handle.result()

    assert Client.connect().start(shop.order, 2).result() == (2, 4)
    assert asyncio.run(main()) == (3, 6)


def test_a_stack_in_the_environment_comes_first_and_the_usual_port_last(monkeypatch):
    assert place.choose(None, None) == place.DevServer("http://127.0.0.1:8420")
    monkeypatch.setenv("PERDURE_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("PERDURE_STACK", "Shop")
    assert place.choose(None, None) == place.Stack("Shop")


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_an_unclear_place_is_refused(kind, deaf):
    for given, cause in [
        ({"stack_name": "Shop", "url": deaf}, "not both"),
        ({"stack_name": ""}, "not empty"),
        ({"url": ""}, "not empty"),
        ({"url": 8420}, "must be text"),
        ({"stack_name": deaf}, "url="),
        ({"url": "http://127.0.0.1:port"}, "looks like"),
        ({"url": deaf, "construct": "Blue"}, "for a deployed stack"),
    ]:
        with pytest.raises(InvalidRequest, match=cause):
            kind.connect(**given)


def test_with_no_server_even_a_wait_says_at_once_how_to_start_one(deaf, monkeypatch):
    client = Client.connect(url=deaf)
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("It waited."))

    for call in (client.pools, client.handle("o1").result):
        with pytest.raises(Unavailable, match=f"No dev server is listening at {deaf}.*perdure dev"):
            call()
