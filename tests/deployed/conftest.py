"""`make test-deployed`: the `cdk` command deploys real zips to ministack, with its triggers."""

import os
from pathlib import Path

import pytest

from tests.deployed import ministack
from tests.deployed.cdk_command import Cdk

ROOT = Path(__file__).parents[2]
MINISTACK_PYTHON = os.environ.get("MINISTACK_PYTHON")
collect_ignore_glob = [] if MINISTACK_PYTHON else ["test_*.py"]


@pytest.fixture(scope="session")
def account(tmp_path_factory):
    """Points every AWS client in this process, and in its children, at ministack."""
    folder = tmp_path_factory.mktemp("ministack")
    with (
        ministack.running(MINISTACK_PYTHON, folder) as environment,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in environment.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    """The folder through which the test and the deployed story see each other."""
    return tmp_path_factory.mktemp("world")


@pytest.fixture(scope="session")
def cdk(account, tmp_path_factory):
    """The `cdk` command, in an account that it has bootstrapped."""
    command = Cdk(tmp_path_factory.mktemp("cdk"))
    command.bootstrap()
    return command


@pytest.fixture(scope="session")
def stacks(cdk, world):
    """Deploys this repository's stack, its story and the shop."""
    cdk.deploy("tests.deployed.stacks", ROOT, WORLD=str(world))
