"""The first five minutes: the demo, a new project, and its tests."""

import re
from importlib.metadata import version
from pathlib import Path

from tests.cli import terminal

ROOT = Path(__file__).parents[2]


def test_the_demo_pays_for_the_draft_once(tmp_path):
    (tmp_path / "ticket.txt").write_text("Où est [b]ma[/i] théière?\r\n", encoding="utf-16")
    ran = terminal.python(
        "-m", "examples.support", tmp_path / "ticket.txt", cwd=ROOT, PYTHONIOENCODING="ascii"
    )
    assert (ran.code, ran.err) == (0, "")
    assert "failed at step 2: ConnectionError" in ran.out
    assert ["Rerun", "2", "(send_reply)"] in ran.rows
    assert r'completed: Thank you for writing ("O\xf9 est [b]ma[/i] th\xe9i\xe8re?' in ran.out
    assert ran.rows[-5:] == [
        ["create_thread", "1", "0", "1"],
        ["draft_reply", "1", "0", "1"],
        ["send_reply", "10", "1", "11"],
        [],
        ["Threads", "in", "the", "table:", "1"],
    ]


def test_without_the_local_extra_the_command_names_it():
    for words in (["demo"], ["dev", "examples.support:app", "--port", "0"]):
        without_moto = "import sys, perdure.cli; sys.modules['moto'] = None; perdure.cli.main()"
        ran = terminal.python("-c", without_moto, *words, cwd=ROOT)
        assert (ran.code, ran.err.count("\n")) == (5, 1), ran.err
        assert "`local` extra" in ran.err


def test_the_example_and_the_plugin_load_no_heavy_tools():
    imports = "import sys, examples.support, perdure.pytest_plugin; print(*sys.modules)"
    loaded = set(terminal.python("-c", imports, cwd=ROOT).out.split())
    assert "examples.support" in loaded
    assert not loaded & {"moto", "rich", "typer", "time_machine"}


def test_the_version_is_the_packages():
    assert terminal.run("--version").out == f"perdure {version('perdure')}\n"


def test_the_manual_has_every_command_and_option():
    manual = (ROOT / "docs/cli.md").read_text(encoding="utf-8")
    commands = re.findall(r"^. ([a-z-]+) {2,}[A-Z]", terminal.run("--help").out, re.MULTILINE)
    assert {"init", "status", "pool", "send-or-start"} < set(commands)
    for command in commands:
        assert f"`{command}" in manual
        for option in re.findall(r"--[a-z-]{2,}", terminal.run(command, "--help").out):
            assert option in manual, command


def test_init_never_overwrites(tmp_path):
    (tmp_path / "stack.py").write_text("mine")
    (tmp_path / ".gitignore").write_text("mine")
    refused = terminal.run("init", tmp_path)
    assert (refused.code, "stack.py" in refused.err) == (4, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine", "mine"]
    assert terminal.run("init", tmp_path / "stack.py").code == 2

    (tmp_path / "stack.py").unlink()
    assert terminal.run("init", tmp_path).code == 0
    assert (tmp_path / ".gitignore").read_text() == "mine"


def test_a_new_project_passes_its_tests_and_can_configure_the_fixture(tmp_path):
    project = tmp_path / "2 my shop"
    assert terminal.run("init", project).code == 0
    assert '"MyShop"' in (project / "stack.py").read_text()
    (project / "test_marks.py").write_text(
        """
from datetime import UTC, datetime
import pytest
from perdure import App

pytestmark = pytest.mark.perdure(start=datetime(2031, 1, 1, tzinfo=UTC))

@pytest.fixture
def perdure_app():
    return App()

@pytest.mark.perdure(start=datetime(2032, 1, 1, tzinfo=UTC))
def test_the_nearest_mark_and_fixture_win(perdure_runtime):
    assert perdure_runtime.now().year == 2032
    assert perdure_runtime.client.functions() == []
"""
    )
    pytest = ["-m", "pytest", "-p", "perdure.pytest_plugin", "-Werror", "--strict-markers"]
    alone = {"cwd": project, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    assert "3 passed" in (ran := terminal.python(*pytest, **alone)).out, ran.out
    assert (
        "needs an App"
        in terminal.python(*pytest, "-o", "perdure_app=", "-x", "-kcharged", **alone).out
    )
