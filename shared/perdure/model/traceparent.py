"""The W3C Trace Context `traceparent`, which names a span: version, trace, span and flags."""

import re

from perdure.errors import InvalidRequest

_FORM = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")


def is_traceparent(text: str) -> bool:
    return _FORM.fullmatch(text) is not None


def check_traceparent(text: str) -> str:
    if not is_traceparent(text):
        raise InvalidRequest(
            "traceparent must be as in W3C Trace Context, 00-<32 hex digits>-<16>-<2>; "
            f"not {text!r:.80}."
        )
    return text
