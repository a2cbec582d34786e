"""Reads text as people save it, and refuses what it would have to misread."""

from __future__ import annotations

import math
import os
import re
import sys
from codecs import BOM_UTF16_BE, BOM_UTF16_LE, BOM_UTF32_BE, BOM_UTF32_LE

from charset_normalizer import CharsetMatch, from_bytes

from perdure.cli import screen
from perdure.errors import InvalidRequest, ValueTooLarge

STDIN = "-"

_NARROW = ["utf_8", "cp1252"]
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_BINARY = re.compile(r"[\x00-\x06\x0e-\x19]|\A%PDF-|\A\{\\rtf")
# A western word has few accents in a row. Text in another script's code page has little else.
_OTHER_SCRIPT = re.compile(rb"[\xc0-\xff]{4}")
_DOS_END = "\x1a"


def describe(path: str) -> str:
    return "Standard input" if path == STDIN else path


def read_text(path: str, limit: int) -> str:
    """The text of a file, or of standard input for "-", with "\\n" ending its lines."""
    name = describe(path)
    try:
        if path == STDIN and sys.stdin is None:
            raise InvalidRequest(f"Cannot read {name}: it is closed.")
        if path == STDIN:
            data = sys.stdin.buffer.read(limit + 1)
        else:
            # A shell leaves the ~ of name@~/file alone.
            with open(os.path.expanduser(path), "rb") as file:
                data = file.read(limit + 1)
    except OSError as error:
        raise InvalidRequest(f"Cannot read {name}: {error.strerror}.") from None
    if len(data) > limit:
        raise ValueTooLarge(
            f"{name} is larger than the limit of {limit // 2**20} MB. "
            "Keep large data in S3, and pass its key."
        )
    text = _decode(data, name).lstrip("\ufeff").rstrip(_DOS_END)
    if _BINARY.search(text):
        raise _not_text(name)
    return re.sub(r"\r+\n|\r", "\n", text)


def _decode(data: bytes, name: str) -> str:
    # Almost any even number of bytes is valid UTF-16, so it needs a mark or many zeros.
    is_wide = data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) or data.count(0) > len(data) / 4
    # The library's scores reject or misread short text and symbols, such as "£5", so they are
    # ignored. A wrong reading turns letters into rarer characters, which are longer in UTF-8.
    encodings = _WIDE if is_wide else _NARROW
    readings = from_bytes(
        data, cp_isolation=encodings, threshold=math.inf, preemptive_behaviour=False
    )
    reading = min(readings, key=lambda each: len(str(each).encode()), default=None)
    if reading is None or _is_byte_swapped(reading):
        wide = "utf-32" if data.startswith((BOM_UTF32_LE, BOM_UTF32_BE)) else "utf-16"
        raise _unreadable(data, wide if is_wide else "utf-8", name)
    if reading.encoding == "cp1252":
        has_utf8_too = not data.decode(errors="ignore").isascii()
        if has_utf8_too or _OTHER_SCRIPT.search(data) or _BINARY.search(str(reading)):
            raise _unreadable(data, "utf-8", name)
        screen.note(f"{name} is not UTF-8, so it was read as Windows-1252.")
    return str(reading)


def _is_byte_swapped(reading: CharsetMatch) -> bool:
    """Damaged UTF-16 is often valid in the other byte order, where it has no Latin letters."""
    latin = str(reading).encode("latin-1", errors="ignore")
    return reading.encoding in ("utf_16_le", "utf_16_be") and len(latin) <= len(reading.raw) / 4


def _unreadable(data: bytes, expected: str, name: str) -> InvalidRequest:
    """Names the byte at which the file stops being the `expected` encoding, unless it is binary."""
    try:
        data.decode(expected)
    except UnicodeDecodeError as error:
        if not _BINARY.search(data.decode(expected, errors="ignore")):
            return InvalidRequest(
                f"{name} is damaged or in an unknown encoding: byte {error.start:,} is not valid "
                f"{error.encoding.upper()}. Save it as UTF-8."
            )
    return _not_text(name)


def _not_text(name: str) -> InvalidRequest:
    return InvalidRequest(f"{name} is not plain text. Save it as text, in UTF-8.")
