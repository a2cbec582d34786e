"""Draws the manual's picture of a failed run: `make console-screenshot`."""

import sys
from datetime import UTC, datetime

from perdure.console import wsgi
from perdure.testing import LocalRuntime
from tests.console.browser import shop
from tests.console.browser.chromium import chromium
from tests.console.serving import serving


def main(path):
    shop.outages.add("carrier")
    night = datetime(2026, 3, 12, 3, 4, tzinfo=UTC)
    with (
        LocalRuntime(shop.app, start=night, seed=1) as runtime,
        serving(wsgi(runtime.client)) as server,
        chromium() as browser,
    ):
        shop.spend = runtime.advance
        runtime.client.options(id="order-1042", tags={"customer": "ada"}).start(shop.order, "ada")
        runtime.advance(135)
        page = browser.new_page(
            viewport={"width": 1200, "height": 750}, locale="en-US", timezone_id="UTC"
        )
        page.clock.set_fixed_time(runtime.now())
        page.goto(f"{server.url}/#/runs/order-1042")
        # The stack names the folders of whoever runs this.
        page.get_by_role("region", name="Step").get_by_text("Stack").click()
        page.get_by_role("heading", level=1).click()
        page.screenshot(path=path)


if __name__ == "__main__":
    main(sys.argv[1])
