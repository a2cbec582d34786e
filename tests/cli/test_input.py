"""Arguments and text files are read as people save them, or refused by name."""

import json

import pytest

from tests.cli import terminal

TEXT = "Où est ma théière à 20 €?\nMerci"
SAVED = {
    "UTF-8": lambda text: text.encode(),
    "BOM and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old Mac": lambda text: text.replace("\n", "\r").encode(),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 with no BOM": lambda text: text.encode("utf-16-le"),
    "big-endian": lambda text: text.encode("utf-16-be"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "DOS end mark": lambda text: text.encode() + b"\x1a",
}
UNREADABLE = {
    "empty": (b"", "is empty"),
    "blank": (b"\xef\xbb\xbf \r\n", "is empty"),
    "image": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not plain text"),
    "zeros": (bytes(64), "not plain text"),
    "rich text": (rb"{\rtf1\ansi Hello}", "not plain text"),
    "cut short": ("Hello".encode("utf-16")[:-1], "not valid UTF-16"),
    "UTF-32 cut short": ("Hello".encode("utf-32")[:-1], "not valid UTF-32"),
    "cut in an emoji": ("Hello 😀".encode("utf-16-le")[:-2], "not valid UTF-16"),
    "half a surrogate pair": (b"\xff\xfeH\0\0\xd8i\0", "byte 4 is not valid UTF-16"),
    "two encodings": ("é".encode() + " é".encode("cp1252"), "byte 3 is not valid UTF-8"),
    "Cyrillic code page": ("где мой чайник".encode("cp1251"), "Save it as UTF-8"),
    "Shift JIS": ("注文はどこですか".encode("shift_jis"), "Save it as UTF-8"),
    "too large": (b"a" * (6 * 2**20), "limit of 5 MB"),
}


@pytest.fixture
def echoed(perdure):
    def start(*words, **how):
        ran = perdure("start", "echo", *words, "--watch", "--json", **how)
        assert ran.code == 0, ran.err
        return ran.json["result"]

    return start


def test_every_way_of_saving_gives_the_same_arguments(echoed, tmp_path):
    text, document = tmp_path / "a.txt", tmp_path / "b.json"
    for way, save in SAVED.items():
        text.write_bytes(save(TEXT))
        document.write_bytes(save(json.dumps({"b": TEXT}, ensure_ascii=False, indent=2)))
        assert echoed(f"a@{text}", f"@{document}") == [TEXT, TEXT], way
        assert echoed("-", stdin=document.read_bytes()) == [None, TEXT], way


@pytest.mark.parametrize(
    "text", ["café", "£5", "20 €", "“Hello”", "# coding: cp1252\né", "ok", "½ ± ¾"]
)
def test_short_text_is_not_mistaken_for_another_encoding(echoed, text):
    for way, save in SAVED.items():
        assert echoed("a@-", stdin=save(text)) == [text, None], way


def test_text_stays_text_and_json_is_asked_for(echoed):
    assert echoed("a=007", "b:=7") == ["007", 7]
    assert echoed("a=@ada", "b=x:=y=z") == ["@ada", "x:=y=z"]
    assert echoed("a=", "b:=null") == ["", None]
    assert echoed('{"a": 1, "b": 2}', "b=two") == [1, "two"]
    assert echoed("[1]", "b:=-", stdin=b"[2]\r\n") == [1, [2]]


def test_the_annotations_give_text_its_type(perdure):
    ran = perdure("start", "typed", "count=2", "when=2030-01-31T09:00Z", "--watch")
    assert ran.out.endswith('completed: {"2": "2030-01-31 09:00:00+00:00"}\n')


def test_malformed_arguments_start_nothing(perdure, runtime):
    for word, stdin, cause in [
        ("Ada", b"", "name=text"),
        ("a:=Ada", b"", "The value of a"),
        ("a:=NaN", b"", "not valid JSON"),
        ("-", b'{"a": 1,\r\n "b": }', "line 2"),
        ("-", b'{"a": 1, "a": 2}', "'a' is in one object twice"),
        ("-", b'"Ada"', "object or list"),
        ("-", b"[" * 100_000, "nested"),
    ]:
        ran = perdure("start", "echo", word, stdin=stdin)
        assert (ran.code, cause in ran.err) == (2, True), ran.err
    assert runtime.client.list_workflows().items == []


def test_an_unreadable_file_is_refused_by_name(perdure, tmp_path):
    causes = {tmp_path: "Is a directory", tmp_path / "missing": "No such file"}
    for name, (data, cause) in UNREADABLE.items():
        (tmp_path / name).write_bytes(data)
        causes[tmp_path / name] = cause
    for path, cause in causes.items():
        for ran in (terminal.run("demo", path), perdure("start", "echo", f"@{path}")):
            assert (ran.code, ran.out) == (2, ""), path
            assert str(path) in ran.err
            assert cause in ran.err
