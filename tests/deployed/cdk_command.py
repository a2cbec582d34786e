"""Runs the real `cdk` command, which is given no address or credentials but ministack's."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from tests.deployed import ministack

PACKAGE = "aws-cdk@2.1149.0"
ROOT = Path(__file__).parents[2]
QUIET = ["--no-notices", "--no-lookups", "--no-version-reporting", "--no-color", "--ci"]


class Cdk:
    def __init__(self, folder):
        assert os.environ["AWS_ENDPOINT_URL"].startswith("https://127.0.0.1:")
        self._folder = folder
        flags = ["--no-package-lock", "--no-audit", "--no-fund", "--no-update-notifier"]
        command = ["npm", "install", "--ignore-scripts", *flags, "--prefix", folder, PACKAGE]
        subprocess.run(command, check=True)

    def bootstrap(self):
        self._run(self._folder, {}, "bootstrap", f"aws://{ministack.ACCOUNT}/{ministack.REGION}")

    def deploy(self, module, project, **variables):
        """Every stack of the CDK app that `python -m module` is, in the folder `project`."""
        app = shlex.join([sys.executable, "-m", module])
        options = ["--app", app, "--output", self._folder / module, "--require-approval", "never"]
        self._run(project, variables, "deploy", "--all", "--concurrency", "3", *options)
        ministack.let_send_message_cover_batches()

    def _run(self, project, variables, *arguments):
        environment = {
            **os.environ,
            **variables,
            "PYTHONPATH": str(ROOT),
            "CDK_HOME": str(self._folder / "home"),
            "CDK_DISABLE_CLI_TELEMETRY": "true",
            "CDK_DISABLE_VERSION_CHECK": "true",
        }
        command = [self._folder / "node_modules/.bin/cdk", *arguments, *QUIET]
        # pytest shows what it printed if it fails.
        subprocess.run(command, cwd=project, env=environment, stdin=subprocess.DEVNULL, check=True)
