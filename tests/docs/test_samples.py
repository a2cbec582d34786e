"""The manual's Python samples run, each page's in order as one program, and its links resolve."""

import ast
import os
import re
import subprocess
import sys
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def samples(page):
    text = page.read_text(encoding="utf-8")
    for block in re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        # Padded, so that a traceback's line is the page's.
        yield "\n" * text.count("\n", 0, block.start(1)) + block[1]


README, DEPLOYING = ROOT / "README.md", ROOT / "docs" / "deploying.md"
PROGRAMS = [page for page in PAGES if any(samples(page)) and page not in (README, DEPLOYING)]

SHOP = """
from perdure import App
app = App()
@app.workflow
async def order(ctx, note: str, quantity: int): ...
"""
# What the page's later samples take as given.
THE_USERS_OWN = """
import types
from aws_cdk import aws_dynamodb as db, aws_iam as iam
orders = db.Table(stack, "Orders", partition_key={"name": "id", "type": db.AttributeType.STRING})
backend = types.SimpleNamespace(role=iam.Role(stack, "Api", assumed_by=iam.AccountRootPrincipal()))
"""


def test_the_readme_shows_the_examples_workflow():
    (shown,) = ast.parse(*samples(README)).body

    assert ast.dump(shown) in map(
        ast.dump, ast.parse((ROOT / "examples/support.py").read_text()).body
    )


def test_the_deployment_samples_synthesize(tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop" / "__init__.py").touch()
    (tmp_path / "shop" / "workflows.py").write_text(SHOP)
    first, *rest = samples(DEPLOYING)
    head, tail = first.rstrip().rsplit("\n", 1)
    unbundled = {"CDK_CONTEXT_JSON": '{"aws:cdk:bundling-stacks": []}', "CDK_OUTDIR": "out"}

    subprocess.run(
        [sys.executable, "-c", "\n".join([head, THE_USERS_OWN, *rest, tail])],
        cwd=tmp_path,
        env={**os.environ, **unbundled},
        check=True,
    )

    assert "Placed" in (tmp_path / "out" / "Shop.template.json").read_text()


@pytest.mark.parametrize("page", PROGRAMS, ids=lambda page: page.name)
def test_the_samples_run(page, monkeypatch):
    module = types.ModuleType(f"manual_{page.stem}")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for sample in samples(page):
        exec(compile(sample, str(page), "exec"), vars(module))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            slugs = [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
            assert anchor in slugs, f"{path}#{anchor}"
