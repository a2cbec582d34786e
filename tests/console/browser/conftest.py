"""Each test gets a real runtime, the console on it, and a page that must log no error."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

from perdure import Client
from perdure.console import wsgi
from perdure.testing import LocalRuntime
from tests.console.browser import shop
from tests.console.browser.chromium import NoChromium, chromium
from tests.console.serving import serving

# An idle page polls every five seconds, and the machine may be busy.
expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def browser():
    try:
        with chromium() as browser:
            yield browser
    except NoChromium as error:
        pytest.exit(str(error), returncode=1)


@pytest.fixture
def outages():
    shop.outages.clear()
    return shop.outages


@pytest.fixture
def runtime(browser, outages):
    with LocalRuntime(shop.app) as runtime:
        yield runtime


@pytest.fixture
def start(runtime):
    def start(id, workflow, *args, **options):
        handle = runtime.client.options(id=id, **options).start(workflow, *args)
        runtime.run_until_idle()
        return handle

    return start


@pytest.fixture
def fail(runtime, start, outages):
    """Start a run while the carrier is down, and bring the carrier back once it has failed."""

    def fail(id, workflow=shop.order):
        outages.add("carrier")
        handle = start(id, workflow, "ada")
        runtime.advance(60)
        outages.clear()
        return handle

    return fail


@pytest.fixture
def traffic():
    """Each request that the page has made, with its reply."""
    return []


@pytest.fixture
def hooks():
    """Each is called with a request from the page, before it is answered."""
    return []


@pytest.fixture
def server(runtime, traffic, hooks):
    def transport(request):
        for hook in list(hooks):
            hook(request)
        reply = runtime.client.transport(request)
        traffic.append((request, reply))
        return reply

    with serving(wsgi(Client(transport))) as server:
        # Closing then waits for requests in progress, which must not outlive the runtime.
        server.daemon_threads = False
        yield server


@pytest.fixture
def lose_reply(page):
    """The next request for this operation is carried out, and the page never hears of it."""

    def lose_reply(op):
        lost = []

        def intercept(route):
            if lost or route.request.post_data_json["op"] != op:
                route.continue_()
            else:
                lost.append(route.fetch())
                route.fulfill(body="")

        page.route("**/invoke", intercept)

    return lose_reply


@pytest.fixture
def complaints():
    return []


@pytest.fixture
def page(browser, server, complaints):
    viewport = {"width": 1280, "height": 800}
    with closing(
        browser.new_context(base_url=server.url, viewport=viewport, locale="en-US")
    ) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("console", lambda line: line.type == "error" and complaints.append(line.text))
        yield page
    assert complaints == []
