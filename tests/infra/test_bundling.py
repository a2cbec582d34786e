"""The zip holds what the app needs on arm64 and no more, or synth says why it cannot."""

import os
import struct
import zipfile
from pathlib import Path

import aws_cdk as cdk
import pytest

from perdure.errors import DefinitionError
from perdure_cdk import Perdure

AARCH64 = 183  # the machine field of an ELF header
APP = "from perdure import App\napp = App()\n"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, content in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(content)

    return write


@pytest.fixture
def bundled(tmp_path):
    return cdk.Stack(cdk.App(outdir=str(tmp_path / "cdk.out")), "Test")


def test_the_zip_has_the_app_its_requirements_and_perdure_for_arm64(project, bundled):
    project(
        {
            "shop/__init__.py": "",
            "shop/flows.py": f"import os, idna\nos.environ['TABLE']\n{APP}def f(): import prices",
            "shop/letter.txt": "Dear customer",
            "shop/.env": "SECRET=1",
            "prices.py": "from tax import rate",
            "tax/rate.py": "",
            "rates.csv": "1,2",
            "stack.py": "import aws_cdk",
            "pyproject.toml": """
                [project]
                name = "shop"
                version = "1"
                dependencies = ["perdure[cdk,local]", "aws-cdk-lib", "moto", "idna"]
            """,
        }
    )
    Perdure(bundled, "Shop", app="shop.flows:app", include=["rates.csv"], environment={"TABLE": ""})
    [asset] = Path("cdk.out").glob("asset.*.zip")
    with zipfile.ZipFile(asset) as zipped:
        names = set(zipped.namelist())
        native = [zipped.read(name) for name in names if name.endswith(".so")]
        modes = {entry.external_attr >> 16 & 0o444 for entry in zipped.infolist()}
    assert {"shop/letter.txt", "prices.py", "tax/rate.py", "rates.csv"} <= names
    assert {"perdure/sdk/app.py", "perdure_functions/step.py", "perdure_on_event.py"} <= names
    assert not {"shop/.env", "stack.py"} & names
    top = {name.partition("/")[0] for name in names}
    assert {"idna", "boto3", "pynamodb", "pydantic", "aws_lambda_powertools"} <= top
    assert {"cronsim", "tzdata"} <= top  # schedules do not rely on Lambda's own zones
    assert not {"aws_cdk", "jsii", "perdure_cdk", "moto", "typer", "rich", "uv", "bin"} & top
    assert not {"charset_normalizer", "filelock"} & top
    assert {struct.unpack_from("<H", library, 18)[0] for library in native} == {AARCH64}
    assert any(".cpython-313-aarch64-" in name for name in names)
    assert modes == {0o444}


@pytest.mark.parametrize("module", ["yaml", "imghdr"])
def test_a_module_that_only_this_machine_has_is_missed_at_synth(project, bundled, module):
    project({"flows.py": f"import os\nimport {module}\n{APP}"})
    with pytest.raises(
        DefinitionError, match=rf"(?s)flows.py\", line 2.*'{module}' is not in the bundle"
    ):
        Perdure(bundled, "Shop", app="flows:app")


@pytest.mark.parametrize(
    ("requirements", "message"),
    [
        ("missing.txt", "'missing.txt' is not a file"),
        (["pydantic<2"], "(?s)Cannot fetch.*pydantic"),
    ],
)
def test_requirements_that_cannot_be_met_are_explained(project, bundled, requirements, message):
    project({"flows.py": APP})
    with pytest.raises(DefinitionError, match=message):
        Perdure(bundled, "Shop", app="flows:app", requirements=requirements)


def test_the_release_changes_with_the_code_or_the_memory_and_with_nothing_else(project, stack):
    project({"flows.py": APP})
    first = Perdure(stack, "First", app="flows:app").release
    os.utime("flows.py", (0, 0))
    project({"unrelated.py": ""})
    assert Perdure(stack, "Same", app="flows:app").release == first
    assert Perdure(stack, "Larger", app="flows:app", memory_size=2048).release != first
    project({"flows.py": APP + "# changed"})
    assert Perdure(stack, "Changed", app="flows:app").release != first


@pytest.mark.parametrize(
    ("app", "source", "message"),
    [
        ("flows", APP, 'app must look like "package.module:app"'),
        ("flwos:app", APP, "no module named 'flwos'"),
        ("flows:application", APP, "flows has no perdure.App named 'application'"),
        ("flows:app", "import os\nos.environ['KEY']", r'(?s)flows.py", line 2.*KeyError: .KEY.'),
        ("flows:app", f"{APP}@app.action\ndef f(x: 'Missing'): ...", "parameter 'x' of f"),
        ("flows:app", f"{APP}@app.action(timeout=900)\ndef f(): ...", "at most 14 minutes"),
    ],
)
def test_an_app_that_will_not_load_fails_at_synth(project, stack, app, source, message):
    project({"flows.py": source})
    with pytest.raises(DefinitionError, match=message):
        Perdure(stack, "Shop", app=app)


def test_the_app_loads_with_lambdas_variables_and_not_the_shells(project, stack, monkeypatch):
    monkeypatch.setenv("KEY", "from the shell")
    project({"flows.py": f"import os\nos.environ['KEY']\n{APP}"})
    with pytest.raises(DefinitionError, match=r"(?s)KeyError.*Perdure\(environment="):
        Perdure(stack, "Forgot", app="flows:app")
    with pytest.raises(DefinitionError, match="environment is 5,011 bytes"):
        Perdure(stack, "Large", app="flows:app", environment={"KEY": "x" * 5000})
    assert Perdure(stack, "Given", app="flows:app", environment={"KEY": "given"}).release


def test_a_bundle_past_lambdas_limit_names_its_largest_part(project, stack):
    project({"flows.py": APP, "model.bin": ""})
    os.truncate("model.bin", 251 * 2**20)
    with pytest.raises(DefinitionError, match=r"limit is 250 MB.*model\.bin \(251 MB\)"):
        Perdure(stack, "Shop", app="flows:app", include=["model.bin"])
