"""A schedule that cannot work stops the app from loading, and says why."""

import subprocess
import sys

import pytest

from perdure import App, Context, DefinitionError, UnknownFunction


@pytest.fixture
def app():
    app = App()

    @app.workflow
    async def report(ctx: Context, days: int) -> None: ...

    return app


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"cron": "0 3 * *"}, "needs five fields"),
        ({"cron": "*/5 * * * * *"}, "needs five fields"),
        ({"cron": "cron(0 3 * * ? *)"}, "needs five fields"),
        ({"cron": "@reboot"}, "Or write @hourly, @daily"),
        ({"cron": "0 24 * * *"}, "bad hour field"),
        ({"cron": "*/0 * * * *"}, "bad minute field"),
        ({"cron": "0 3 ? * MON"}, r"Write \* in place of \?"),
        ({"cron": "0 0 30 2 *"}, "bad day-of-month field"),
        ({"cron": "0 0 */20 * 1#2"}, "matches no date"),
        ({"cron": None}, "must be text"),
        ({"cron": "1," * 10**4 + "1 * * * *"}, "at most 500 characters"),
        ({"timezone": "europe/london"}, '"Europe/London"'),
        ({"timezone": "Tokyo"}, '"Asia/Tokyo"'),
        ({"timezone": "America/NewYork"}, '"America/New_York"'),
        ({"timezone": "America"}, "IANA zone"),
        ({"timezone": "../zones"}, "IANA zone"),
        ({"timezone": None}, "IANA zone"),
        ({"args": None}, "missing a required argument: 'days'"),
        ({"args": {"days": 1, "weeks": 2}}, "weeks"),
        ({"args": ["seven"]}, "days"),
        ({"args": "7"}, "a dict by name or a list"),
        ({"args": {0: 7}}, "a dict by name or a list"),
        ({"overlap": "queue"}, '"skip" or "allow"'),
        ({"retention": -1}, "retention"),
        ({"timeout": 0}, "timeout must be above 0"),
        ({"tags": {"team": 1}}, "must be a string"),
        ({"name": ""}, "non-empty"),
        ({"name": ["a"]}, "non-empty"),
        ({"name": "a/b"}, "name="),
        ({"name": "n" * 201}, "200 bytes"),
        ({"name": "on_complete:a"}, "Perdure's own"),
    ],
)
def test_a_mistake_is_refused(app, given, message):
    with pytest.raises(DefinitionError, match=f"Cannot schedule .*{message}"):
        app.schedule("report", **{"cron": "0 3 * * *", "args": [7], **given})
    assert app.schedules == {}


def test_the_workflow_must_exist_and_the_name_be_free(app):
    with pytest.raises(UnknownFunction, match="It has: report"):
        app.schedule("reprot", "@daily")
    app.schedule("report", "@daily", args=[1])
    with pytest.raises(DefinitionError, match="Two schedules are named 'report'"):
        app.schedule("report", "@weekly", args=[7])


def test_an_app_without_schedules_loads_neither_library():
    code = (
        "import sys, perdure_functions.sweep, perdure_functions.invoke;"
        "print({'cronsim', 'tzdata'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
