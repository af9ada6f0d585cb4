"""Keeps cameras' and brokers' passwords out of everything that is shown."""

import os
import re
from typing import Match
from urllib.parse import quote, unquote_to_bytes

_HIDDEN = "***"
_SCHEME = re.compile(r"^\w+:/+")
_HOST_FIRST = re.compile(r"[\w.-]+/|([\w-]+\.[\w.-]+|localhost|\[[\w:.%]+\])(:\d+)?/")  # but not admin:123/
_QUERY = re.compile(r"\?[\w.-]+=")
_ADDRESS = re.compile(r"\w+://\S+")
# A value runs up to the next property or element, in case its spaces were left unquoted.
_SECRET_VALUE = re.compile(
    r"""(?:pw|pass|secret|token|key|auth|cookie|header)[\w-]*\s*=\s*("(?:\\.|[^"\\])*"|.+?(?=\s+[\w-]+\s*=|\s+!|$))"""
    r"""|://([^\s/:]*:.*)@""",
    re.IGNORECASE | re.DOTALL,
)
_REST_OF_WORD = r"""\S*?(?=['"):,.]*(?:\s|$))"""
_ADDRESS_IN_TEXT = re.compile(
    # As a path, an address loses one of its two slashes. A password may hold spaces, but not the next address.
    r"(?:\w+:/+(?=[^\s/])(?:(?![\d.]+:\d+\b)[^\s/:@]*:(?:(?!\s\W?\w+://\w).)*@)?|[\w.-]+:(?=\S+@))" + _REST_OF_WORD
)
_PASSWORD_IN_TEXT = re.compile(r'((?:pw|pwd|pass|passwd|password|secret)=)(?:"[^"]*"\S*|\S+)', re.IGNORECASE)


def hide_passwords(message: str) -> str:
    """For any message, since an address can be typed in a place where nothing knows it for one."""

    def hide(address: Match[str]) -> str:
        is_example = "://USER:PASSWORD@" in address.group()
        return address.group() if is_example else safe_address(address.group())

    return _PASSWORD_IN_TEXT.sub(rf"\1{_HIDDEN}", _ADDRESS_IN_TEXT.sub(hide, message))


def safe_address(address: str) -> str:
    """Hides all before the last @, and all after the first ? or =, since cameras take passwords under any name."""
    rest = _SCHEME.sub("", address)
    scheme = address[: len(address) - len(rest)]
    query = re.search(r"[?=]", rest)
    start, end = max(rest.rfind("@"), 0), query.end() if query else len(rest)
    if start >= end:  # either could be part of a password
        return scheme + _HIDDEN
    return scheme + _HIDDEN * bool(start) + rest[start:end] + _HIDDEN * bool(query)


def scrub(message: str, pipeline: str) -> str:
    """GStreamer's errors quote the pipeline's addresses, values and stray words."""
    message = _ADDRESS.sub(lambda found: safe_address(found.group()), message)
    secrets = " ".join("".join(groups) for groups in _SECRET_VALUE.findall(pipeline))
    for word in re.findall(r"\w+", secrets):
        message = re.sub(rf"\b{word}\b", _HIDDEN, message)
    return message


def escape_credentials(address: str) -> str:
    """Lets a password be typed as it is, with @, /, # or spaces, as well as percent-encoded."""
    scheme, _, rest = address.partition("://")
    credentials = _QUERY.split(rest)[0].rpartition("@")[0]
    if _HOST_FIRST.match(rest):
        credentials = ""
    parts = [quote(unquote_to_bytes(os.fsencode(part)), safe="") for part in credentials.split(":", 1)]
    return f"{scheme.lower()}://{':'.join(parts)}{rest[len(credentials) :]}"
