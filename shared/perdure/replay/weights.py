"""Estimates, in bytes and on the high side, of what a workflow's code may be holding on to."""

EXECUTION = 20_000
CALL = 1_000

_BYTE = 4
_ASCII_BYTE = 2  # Python keeps such text in one byte a character, and other text in up to four
_MEMBER = 60
_LIST = 100
_OBJECT = 500


def of_value(json: bytes) -> int:
    """Decoded, a small number takes ten times its text, and a small model fifty."""
    if len(json) < 12:  # CALL allows for it
        return 0
    containers = _LIST * json.count(b"[") + _OBJECT * json.count(b"{")
    per_byte = _ASCII_BYTE if json.isascii() and b"\\u" not in json else _BYTE
    return per_byte * len(json) + _MEMBER * json.count(b",") + containers
