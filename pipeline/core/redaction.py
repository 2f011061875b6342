"""Keeping credentials out of everything that is printed or stored."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

_URI = re.compile(r"\b[a-z][\w+.-]{0,30}://\S+", re.IGNORECASE)
_QUERY = re.compile(r"([?&;]\w*(?:password|passwd|pwd|token|secret)=)[^\s&;'\"]+", re.IGNORECASE)
_SECRET_KEY = re.compile(r"(?:^|[._])(?:password|secret|api_key|(?:hf_|auth_|access_)token)$|(?:^|\.)token$")
HIDDEN = "***"
_TOKEN_VARIABLES = ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")
_SHORTEST_TOKEN = 8  # hiding a shorter value would blot out ordinary words


# What to hide wherever it turns up, and what to put in its place.
_known: dict[str, str] = {}


def remember(uri: str) -> None:
    """From now on, hide this URI's credentials in any text, where their bounds could not be told otherwise."""
    if secret := _credentials(uri if "://" in uri else f"any://{uri}"):
        _known.update({f"{form}@": f"{HIDDEN}@" for form in (secret, unquote(secret))})


def remember_arguments(words: Iterable[str]) -> None:
    """Remember the credentials on a command line, also of a URI that the shell has cut at a space."""
    cut_off = None
    for word in words:
        key, _, value = word.partition("=") if re.match(r"[-+~\w.]+=", word) else ("", "", word)
        value = value.strip("'\"")
        if cut_off and "@" in word:
            _known.update({f":{cut_off}": f":{HIDDEN}", f"{word.rpartition('@')[0]}@": f"{HIDDEN}@"})
        elif value and is_secret_key(key):
            _known[f"={word.partition('=')[2]}"] = f"={HIDDEN}"
        elif (
            "://" in value
            or "uri" in key.lower()
            or (not key and re.fullmatch(r"[^/:]+:.+@[\w.-]+(:\d+)?(/.*)?", value))
        ):
            remember(value)
        cut_off = (match := re.fullmatch(r"\w[\w+]*://[^/:]+:(\D[^@]*)", value)) and match[1]


def _credentials(uri: str) -> str | None:
    """The password, or the user of a web address that has none, since that is a token."""
    with suppress(ValueError):
        parts = urlsplit(uri)
        if parts.port is not None or "@" not in parts.path + parts.query + parts.fragment or not parts.netloc:
            return parts.password or (parts.username if parts.scheme in ("http", "https") else None)
    # A / ? or # in the password has ended the host's part early.
    return uri.partition("://")[2].rpartition("@")[0].partition(":")[2] or None


def redact(text: str) -> str:
    """The text with the credentials of every URI in it hidden, and those that were remembered."""

    def hide(uri: re.Match[str]) -> str:
        secret = _credentials(uri[0])
        return f"{HIDDEN}@".join(uri[0].rsplit(f"{secret}@", 1)) if secret else uri[0]

    for name in _TOKEN_VARIABLES:
        if len(token := os.environ.get(name, "").strip()) >= _SHORTEST_TOKEN:
            text = text.replace(token, HIDDEN)
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, _known[secret])
    return _QUERY.sub(rf"\1{HIDDEN}", _URI.sub(hide, text))


def is_secret_key(key: str) -> bool:
    """Whether a setting's name says that its value is a credential."""
    return _SECRET_KEY.search(key.lower()) is not None


def redact_tree(tree: Any) -> Any:
    """Settings with credentials hidden, whether in a URI or under a key such as `token`."""
    if isinstance(tree, dict):
        return {
            key: HIDDEN if is_secret_key(str(key)) and isinstance(value, str) else redact_tree(value)
            for key, value in tree.items()
        }
    if isinstance(tree, list):
        return [redact_tree(value) for value in tree]
    return redact(tree) if isinstance(tree, str) else tree
