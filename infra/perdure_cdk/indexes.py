"""Notices a package index that pip is set to use and uv, which fetches the bundle, is not.

A private package's name may then be fetched from the public index, where it is a stranger's.
"""

from __future__ import annotations

import configparser
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from uv import find_uv_bin

from perdure_cdk.bundle import Requirements

_OPTIONS = ("index-url", "extra-index-url")
# Credentials come before the host, or after it as a token. A URL in which "@" could mean
# something else, as with a password that holds "/", does not match.
_HOST = re.compile(r"\w+://(?:[^/?#]*@)?([\w.-]+)(?::\d+)?(?:[/?#][^@]*)?")


def warning(requirements: Requirements) -> str | None:
    """It names each index by its setting and its host, and shows no more of the URL."""
    if not (of_pip := list(_pip_indexes())):
        return None
    of_uv = {_place(url) for url in re.findall(r"\w+://[^\s\"',\]]+", _uv_settings(requirements))}
    missed = [
        f"{found[1]} ({setting})" if (found := _HOST.fullmatch(url)) else setting
        for setting, url in of_pip
        if _place(url) not in of_uv
    ]
    if not missed:
        return None
    listed = ", ".join(dict.fromkeys(missed))
    return (
        f"pip is set to use a package index that the bundler will pass over: {listed}. "
        "The bundler is uv, which does not read pip's settings, so a private package may be "
        "missing, or be taken from the public index. Set UV_DEFAULT_INDEX or UV_INDEX to the same "
        "URL, or add it to uv.toml."
    )


def _place(url: str) -> str:
    """Without the scheme and the credentials, which uv may be given in another way."""
    return re.sub(r"^\w+://([^/]*@)?", "", url).rstrip("/")


def _uv_settings(requirements: Requirements) -> str:
    """The indexes that uv says it will use, and the requirements, which can name more."""
    command = [find_uv_bin(), "pip", "compile", "-", "--python", sys.executable]
    command += ["--offline", "--no-header", "--emit-index-url"]
    said = subprocess.run(command, input="", capture_output=True, encoding="utf-8").stdout
    if isinstance(requirements, str | Path):
        file = Path(requirements)
        listed = file.read_text(encoding="utf-8", errors="replace") if file.is_file() else ""
    else:
        listed = "\n".join(requirements)
    return said + os.path.expandvars(re.sub(r"(?m)(^|\s)#.*", "", listed))


def _pip_indexes() -> Iterator[tuple[str, str]]:
    """Each URL, with where it is set. pip itself is not asked, since a venv need not have it."""
    settings: dict[str, tuple[str, str]] = {}
    for file in _pip_files():
        parser = configparser.RawConfigParser()
        try:
            parser.read(file, encoding="utf-8")
        except (configparser.Error, UnicodeError):
            continue  # pip cannot use it either, and the error would quote its lines
        for section in filter(parser.has_section, ("global", "install")):
            for option, urls in parser.items(section):
                settings[option.replace("_", "-")] = f"{option} in {file}", urls
    for option in _OPTIONS:
        variable = f"PIP_{option.upper().replace('-', '_')}"
        if os.environ.get(variable):
            settings[option] = variable, os.environ[variable]
        setting, urls = settings.get(option, ("", ""))
        yield from ((setting, url) for url in urls.split())


def _pip_files() -> list[Path]:
    """The files that pip reads. A later one overrides an earlier."""
    home, environ = Path.home(), os.environ
    if (chosen := environ.get("PIP_CONFIG_FILE")) == os.devnull:
        return []
    if os.name == "nt":
        name = "pip.ini"
        machine = [Path(environ.get("PROGRAMDATA", ""), "pip")]
        user = [home / "pip", Path(environ.get("APPDATA", ""), "pip")]
    else:
        name, mac = "pip.conf", "Library/Application Support/pip"
        shared = (environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
        machine = [*(Path(each, "pip") for each in shared), Path("/etc"), Path("/", mac)]
        own = environ.get("XDG_CONFIG_HOME") or home / ".config"
        user = [home / ".pip", Path(own, "pip"), home / mac]
    if chosen and Path(chosen).exists():
        user = []
    files = [folder / name for folder in (*machine, *user, Path(sys.prefix))]
    return [*files, Path(chosen)] if chosen else files
