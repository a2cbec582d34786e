"""--tag, --on-complete-state, and the status of several workflows."""

from tests.cli.terminal import Keyboard


def test_one_customers_runs_are_started_listed_and_canceled(perdure, runtime):
    perdure("start", "approval", "--id", "a", "--tag", "customer=acme", "--tag", "q=x=\x1b[2J")
    perdure("start", "approval", "--id", "z", "--tag", '{"customer": "zeta", "a=b": "c"}')
    assert runtime.client.status("z").tags == {"customer": "zeta", "a=b": "c"}
    assert "customer=acme, q='x=\\x1b[2J'" in perdure("status", "a").out
    listed = perdure("list", "--tag", "customer=acme", "--json").json
    assert [each["id"] for each in listed["items"]] == ["a"]
    ran = perdure("cancel", "--all", "--tag", "customer=acme", stdin=Keyboard("y\n"))
    assert "Cancel 1 unfinished workflow tagged customer=acme" in ran.err
    assert [each.state for each in runtime.client.list_workflows()] == ["canceled", "running"]
    for command in ("resume", "cleanup"):
        ran = perdure(command, "--all", "--state", "canceled", "--tag", "a=b", "--yes", "--json")
        assert ran.json["matched"] == 0


def test_a_miswritten_option_is_refused(perdure):
    for words, message in [
        (["cleanup", "--all", "--yes", "--tag", "acme"], "key=value"),
        (["cleanup", "--all", "--yes", "--tag", "{}"], "every workflow would match"),
        (["cleanup", "a", "--tag", "a=b"], "go with --all"),
        (["list", "--tag", "a=1", "--tag", "a=2"], "twice"),
        (["list", "--tag", '{"a": 1}'], "must be a string"),
        (["start", "approval", "--on-complete-state", "failed"], "needs an on_complete"),
    ]:
        ran = perdure(*words)
        assert (ran.code, message in ran.err) == (2, True), ran.err


def test_status_shows_several_workflows_and_names_the_unknown(perdure, runtime):
    for id in "ab":
        runtime.client.options(id=id).start("approval")
    assert [each["id"] for each in perdure("status", "b", "a", "--json").json] == ["b", "a"]
    ran = perdure("status", "a", "nobody")
    assert (ran.code, ran.rows[1][0], "nobody" in ran.err) == (3, "a", True)
