"""Synth warns of an index that pip would use and the bundler will not. No test contacts one."""

import os

import pytest
from aws_cdk import assertions

from perdure_cdk import indexes
from tests.infra.shop_stack import deploy_shop

PRIVATE = "https://ada:hunter2@packages.example/t0ken/simple"


@pytest.fixture(autouse=True)
def settings(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    return monkeypatch


def test_synth_names_the_host_and_the_setting_and_no_credentials(stack, settings):
    settings.setenv("PIP_INDEX_URL", PRIVATE)
    deploy_shop(stack)
    found = assertions.Annotations.from_stack(stack).find_warning(
        "/Test/Shop", assertions.Match.any_value()
    )
    [warning] = [each.entry.data for each in found]
    assert "packages.example (PIP_INDEX_URL)" in warning
    assert "UV_DEFAULT_INDEX" in warning
    assert not any(secret in warning for secret in ("ada", "hunter2", "t0ken"))


@pytest.mark.parametrize("password", ["hun/ter2", "hun#ter2", "hun@ter2", "12?ter2", "[hunter2"])
def test_a_password_that_is_not_escaped_stays_hidden(settings, password):
    settings.setenv("PIP_EXTRA_INDEX_URL", f"https://ada:{password}@packages.example/simple")
    warning = indexes.warning(())
    assert "PIP_EXTRA_INDEX_URL" in warning
    assert not any(secret in warning for secret in ("ada", "hun", "ter2"))


def test_the_users_pip_conf_is_read(settings, tmp_path):
    settings.delenv("PIP_CONFIG_FILE")
    settings.setenv("HOME", str(tmp_path))
    file = tmp_path / ".config/pip/pip.conf"
    file.parent.mkdir(parents=True)
    file.write_text(f"[global]\nextra-index-url =\n  {PRIVATE}\n  https://more.example/50%25\n")
    warning = indexes.warning(())
    assert f"packages.example (extra-index-url in {file}), more.example" in warning


def test_nothing_is_said_if_pip_has_no_index_or_the_bundler_has_it_too(settings, tmp_path):
    assert indexes.warning(()) is None
    settings.setenv("PIP_INDEX_URL", PRIVATE)
    listed = tmp_path / "requirements.txt"
    listed.write_text(f"# --index-url {PRIVATE}\nidna\n")
    assert indexes.warning(listed) is not None
    listed.write_text(f"--index-url {PRIVATE}\nidna\n")
    assert indexes.warning(listed) is None
    (tmp_path / "uv.toml").write_text('[[index]]\nurl = "https://packages.example/t0ken/simple/"')
    assert indexes.warning(()) is None
    (tmp_path / "uv.toml").unlink()
    settings.setenv("UV_DEFAULT_INDEX", PRIVATE)
    assert indexes.warning(()) is None
