"""`perdure send-or-start`, and `start --timeout`."""


def test_each_answer_gets_a_run(perdure, runtime):
    ran = perdure("send-or-start", "approval", "a1", "answer", "--text", "yes", "--tag", "by=ada")
    assert "Sent answer to a1." in ran.out
    status = runtime.client.status("a1")
    assert (status.result, status.tags) == ("yes", {"by": "ada"})

    perdure("send-or-start", "approval", "a1", "answer", "[1]", "--key", "k")
    perdure("send-or-start", "approval", "a1", "answer", "[2]", "--key", "k")
    assert runtime.client.status("a1").result == [1]


def test_arguments_are_written_as_for_start_and_the_status_shows_what_is_unread(perdure, runtime):
    perdure("send-or-start", "echo", "e1", "unheard", "--arg", "a=text", "--arg", "b:=2")

    assert runtime.client.status("e1").result == ["text", 2]
    assert ["Unread", "events", "1"] in map(str.split, perdure("status", "e1").out.splitlines())


def test_a_run_times_out(perdure, runtime):
    perdure("start", "approval", "--id", "a1", "--timeout", "2h")
    assert "Times out" in perdure("status", "a1").out
    runtime.advance(7200)

    assert "WorkflowTimeout" in perdure("status", "a1").out
    assert "has failed" in perdure("send-or-start", "approval", "a1", "answer").err
