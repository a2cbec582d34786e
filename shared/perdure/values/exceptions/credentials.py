"""Keeps credentials out of a stored exception. Each is replaced by `REDACTED`.

A credential is known by where it stands, as after `Bearer` or in `?api_key=`, or by its value: one
that the failed request carried, or that the environment holds, is replaced wherever it turns up.
"""

from __future__ import annotations

import contextlib
import os
import re
from base64 import b64decode
from urllib.parse import quote, unquote

REDACTED = "REDACTED"

# Shorter values could be ordinary words, and the environment has more of those than a request.
_SHORTEST_SENT = 8
_SHORTEST_UNSURE = 12
_MOST_KNOWN = 200

# How a credential's name ends, wherever it stands. The last four are in S3's signature errors.
_NAME = (
    r"authorization|cookies?|passw(?:or)?d|passphrase|secret|credentials?"
    r"|(?:api|access|secret|private|subscription|account)[-_]?key(?:[-_]?id)?"
    r"|(?:access|refresh|auth|api|bearer|session|security|private|\bid)[-_]?token"
    r"|signatureprovided|canonicalrequest(?:bytes)?|stringtosign(?:bytes)?|token-0"
)
_CERTAIN = re.compile(rf"(?:{_NAME})$", re.I)
# These mean a credential in a header, a URL or a command line, but can be anything elsewhere.
_LIKELY = re.compile(
    r"(?:token|signature|appid|jwt|session[-_]?id|(?:^|[-_.])(?:key|sig|auth|pass|pwd|session))$",
    re.I,
)
_HARMLESS = re.compile(r"idempoten|page|next|continuation|cursor|sort|partition", re.I)

_QUOTE = r"""\\?["']"""
_WORD = r"""[^\s"'\\,;&<>)}\]]"""
_KEY = rf"(?={_WORD}{{0,40}}[\d_-]){_WORD}{{8,}}"
_SCHEME = r"(?:(?:Bearer|Basic|Token|Key|Bot) )"
# Each pattern has the group `secret`, and follows the words of which a match must have one. Looking
# for those first spares a long message most of the patterns.
_PLACES = [
    (hints, re.compile(pattern, re.I))
    for hints, pattern in [
        (("://",), r"""://(?P<secret>[^\s/?#"<>\\]{1,2000})@"""),
        # A password with a slash that nobody escaped, unless what follows the colon is a port.
        (("://",), r"""://(?P<secret>[\w.-]{0,100}:(?!\d+\b)[^\s@"']{1,200})@"""),
        (("hooks.slack",), r"hooks\.slack\.com/\w+/(?P<secret>[\w/]+)"),
        (("/api/webhooks/",), r"/api/webhooks/\d+/(?P<secret>[\w-]+)"),
        (("/bot",), r"/bot(?P<secret>\d+(?::|%3A)[\w-]{20,})"),
        (
            ("bearer ",),
            rf"\bBearer (?![a-z_]+={_QUOTE})(?P<secret>{_KEY})",
        ),
        (("sk-",), r"\b(?P<secret>sk-(?=[\w-]{0,200}\d)[\w-]{20,})"),
        # httpx and requests quote a header that they refuse, as for a key with a newline after it.
        (("header value",), r"header value:? b?'(?P<secret>[^']+)'"),
        (("'-u', ", " -u ", "--user"), rf"(?:-u|--user)(?:', '| )(?P<secret>[\w.@-]+:{_WORD}+)"),
        (("signature=",), r"\bSignature=(?P<secret>[0-9a-f]{32,})"),
        (("cookie:",), r"""cookie: ?(?P<secret>[\w.-]+=[^\r\n"'\\]+)"""),
        (("<token-0", "<signatureprov"), rf"<(?:{_NAME})>(?P<secret>[^<]+)<"),
    ]
]
_NAME_HINTS = {"auth", "cookie", "pass", "secret", "credential", "key", "token", "sign", "canon"}
_HINTS = _NAME_HINTS.union(*(hints for hints, _ in _PLACES))
# A credential's name in lower-case text, and the ways in which its value may follow.
_LABEL = re.compile(rf"""(?=[acirpst])(?:{_NAME})(?=[\\"':=]| [:=])""")
_AFTER_LABEL = [
    re.compile(pattern, re.I)
    for pattern in [
        rf"(?:{_QUOTE})? ?[:=] ?b?(?P<quote>{_QUOTE})"
        r"(?P<secret>(?:\\.|[^\\\n]){0,8000}?)(?P=quote)",
        rf"', b?'{_SCHEME}?(?P<secret>{_KEY})'\)",  # a header, as a pair
        rf"=(?P<secret>{_WORD}+)",
        rf": ?{_SCHEME}(?P<secret>{_WORD}{{8,}})",
        rf": ?(?P<secret>{_KEY})",
    ]
]
# Here the name decides.
_PARAMETER = re.compile(r"""[?&#;](?P<name>[\w.%-]{1,60})=(?P<secret>[^\s"'\\&#<>)]+)""")
_OPTION = re.compile(rf"--(?P<name>[\w-]{{1,60}})(?:=| |', ')(?!-)(?P<secret>{_WORD}+)")


def is_secret_field(name: str, value: str | bytes) -> bool:
    """For an attribute or a dict's key. A short `token` is more likely a parser's."""
    if name.lower().strip("_") == "token":
        return len(value) >= _SHORTEST_UNSURE
    is_header = name[:2].lower() == "x-"
    return is_secret_parameter(name) if is_header else bool(_CERTAIN.search(name[-60:]))


def is_secret_parameter(name: str) -> bool:
    """For a header, a query parameter or a command's option."""
    if name.lower().startswith("access-control-"):
        return False
    name = name[-60:]
    return bool(_CERTAIN.search(name) or (_LIKELY.search(name) and not _HARMLESS.search(name)))


def is_secret_after(word: str, value: str) -> bool:
    """For neighbours in a list: a command's option and its value, or a header's name and its."""
    if word in ("-u", "--user"):
        return ":" in value
    if word.startswith("--"):
        return not value.startswith("-") and is_secret_parameter(word)
    is_header = word.lower() in ("authorization", "cookie") or ("-" in word and " " not in word)
    return is_header and len(value) >= _SHORTEST_UNSURE and is_secret_field(word, value)


class Redactor:
    """Learns the credentials that are in play, and then takes them out of any text."""

    def __init__(self) -> None:
        self._known: dict[str, str] = {}
        for name, value in os.environ.items():
            is_named = _CERTAIN.search(name) or name.upper().endswith("_TOKEN")
            if is_named and not value.startswith("/"):  # a path to credentials is none itself
                self._learn(value, _SHORTEST_UNSURE)

    def learn_from_text(self, text: str) -> None:
        for secret in _secrets_in(text):
            self._learn(text[secret], _SHORTEST_UNSURE)
            self._learn(text[secret].partition(":")[2], _SHORTEST_SENT)

    def learn_from_header(self, name: str, value: str) -> None:
        if not is_secret_parameter(name):
            return
        scheme, _, rest = value.strip().partition(" ")
        if "cookie" in name.lower():
            parts = [cookie.partition("=")[2] for cookie in value.split(";")]
        elif scheme.lower() == "basic":
            parts = [rest]
            with contextlib.suppress(ValueError):
                user, _, password = b64decode(rest).decode().partition(":")
                parts.append(password or user)
        else:
            parts = [rest or scheme]
        for part in parts:
            self._learn(part, _SHORTEST_SENT)

    def _learn(self, secret: str, shortest: int) -> None:
        secret = secret.strip()
        if len(secret) >= shortest and len(self._known) < _MOST_KNOWN:
            with contextlib.suppress(UnicodeError):
                for form in (secret, unquote(secret), quote(secret, safe="")):
                    self.hide(form, REDACTED)

    def hide(self, text: str, replacement: str) -> None:
        self._known[text] = replacement

    def text(self, text: str) -> str:
        if len(text) < _SHORTEST_SENT:
            return text
        for secret in sorted(self._known, key=len, reverse=True):
            text = text.replace(secret, self._known[secret])
        pieces, position = [], 0
        for place in sorted(_secrets_in(text), key=lambda each: (each.start, -each.stop)):
            if place.start >= position:
                pieces += [text[position : place.start], REDACTED]
            position = max(position, place.stop)
        return "".join([*pieces, text[position:]])

    def data(self, data: bytes) -> bytes:
        return self.text(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def _secrets_in(text: str) -> list[slice]:
    lowered = text.encode("ascii", errors="replace").lower().decode()  # and of the same length
    present = {hint for hint in _HINTS if hint in lowered}
    found = [
        match
        for hints, pattern in _PLACES
        if not present.isdisjoint(hints)
        for match in pattern.finditer(text)
    ]
    for label in _LABEL.finditer(lowered) if not present.isdisjoint(_NAME_HINTS) else ():
        found += filter(None, (pattern.match(text, label.end()) for pattern in _AFTER_LABEL))
    for hint, pattern in (("=", _PARAMETER), ("--", _OPTION)):
        for match in pattern.finditer(text) if hint in text else ():
            # A long `code` is OAuth's, or the key of an Azure function.
            is_code = match["name"] == "code" and len(match["secret"]) >= 20
            if is_code or is_secret_parameter(match["name"]):
                found.append(match)
    return [slice(*match.span("secret")) for match in found if match["secret"]]
