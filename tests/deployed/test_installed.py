"""A user's project, with Perdure installed from a wheel far from this checkout, synthesizes."""

import os
import subprocess
import sys
import zipfile

from uv import find_uv_bin

from tests.deployed.conftest import ROOT

STACK = """
import aws_cdk as cdk
from perdure_cdk import Perdure

app = cdk.App(outdir="cdk.out")
Perdure(cdk.Stack(app, "Mine"), "Perdure", app="flows:app", smoke_test=True)
app.synth()
"""


def test_the_installed_copy_is_bundled_and_never_fetched(tmp_path):
    def run(*command):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr

    uv, python = find_uv_bin(), tmp_path / ".venv/bin/python"
    run(uv, "build", "--wheel", "--python", sys.executable, "--out-dir", "dist", ROOT)
    [wheel] = tmp_path.glob("dist/*.whl")
    run(uv, "venv", "--python", sys.executable)
    run(uv, "pip", "install", "--python", python, "-c", ROOT / "constraints.txt", f"{wheel}[cdk]")
    (tmp_path / "requirements.txt").write_text("perdure[cdk] @ git+file:///no/longer/here\nidna\n")
    # idna is not installed, so only the bundle can supply it.
    (tmp_path / "flows.py").write_text("import idna\nfrom perdure import App\napp = App()\n")
    run(python, "-c", STACK)
    [asset] = tmp_path.glob("cdk.out/asset.*.zip")
    with zipfile.ZipFile(asset) as zipped:
        assert (
            zipped.read("perdure/sdk/app.py") == (ROOT / "shared/perdure/sdk/app.py").read_bytes()
        )
        assert {"flows.py", "idna/core.py", "perdure_functions/step.py"} <= set(zipped.namelist())
