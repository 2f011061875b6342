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
# Hiding a shorter value would blot out ordinary words.
_SHORTEST_TOKEN = 8


# This maps each text that is hidden wherever it turns up to the text that is shown in its place.
_replacements: dict[str, str] = {}


def remember(uri: str) -> None:
    """Hide this URI's credentials in all later text, even where `redact` could not tell where they begin and end."""
    if secret := _credentials(uri if "://" in uri else f"any://{uri}"):
        _replacements.update({f"{form}@": f"{HIDDEN}@" for form in (secret, unquote(secret))})


def remember_arguments(words: Iterable[str]) -> None:
    """Remember the credentials on a command line, also of a URI that the shell has cut at a space."""
    # When the previous word was a URI that ended within its password, this holds the start of that password.
    password_start = None
    for word in words:
        if re.match(r"[-+~\w.]+=", word):
            key, _, quoted_value = word.partition("=")
        else:
            key = ""
            quoted_value = word
        value = quoted_value.strip("'\"")

        if password_start and "@" in word:
            password_end = word.rpartition("@")[0]
            _replacements[f":{password_start}"] = f":{HIDDEN}"
            _replacements[f"{password_end}@"] = f"{HIDDEN}@"
        elif value and is_secret_key(key):
            _replacements[f"={quoted_value}"] = f"={HIDDEN}"
        elif _may_be_uri(key, value):
            remember(value)

        cut_uri = re.fullmatch(r"\w[\w+]*://[^/:]+:(\D[^@]*)", value)
        password_start = cut_uri[1] if cut_uri else None


def _may_be_uri(key: str, value: str) -> bool:
    """Return whether an argument has a scheme, has a key that names a URI, or is a bare `user:password@host`."""
    if "://" in value or "uri" in key.lower():
        return True
    return not key and re.fullmatch(r"[^/:]+:.+@[\w.-]+(:\d+)?(/.*)?", value) is not None


def _credentials(uri: str) -> str | None:
    """Return the URI's password, or None. For a web address without one, return its user name, which is a token."""
    with suppress(ValueError):
        parts = urlsplit(uri)
        if parts.port is not None or "@" not in parts.path + parts.query + parts.fragment or not parts.netloc:
            return parts.password or (parts.username if parts.scheme in ("http", "https") else None)
    # A / ? or # in the password has ended the host's part early.
    after_scheme = uri.partition("://")[2]
    user_and_password = after_scheme.rpartition("@")[0]
    return user_and_password.partition(":")[2] or None


def redact(text: str) -> str:
    """Return the text with credentials hidden: those of every URI in it, remembered ones, and Hugging Face tokens."""

    def hide(uri: re.Match[str]) -> str:
        secret = _credentials(uri[0])
        return f"{HIDDEN}@".join(uri[0].rsplit(f"{secret}@", 1)) if secret else uri[0]

    for name in _TOKEN_VARIABLES:
        token = os.environ.get(name, "").strip()
        if len(token) >= _SHORTEST_TOKEN:
            text = text.replace(token, HIDDEN)
    for secret in sorted(_replacements, key=len, reverse=True):
        text = text.replace(secret, _replacements[secret])
    return _QUERY.sub(rf"\1{HIDDEN}", _URI.sub(hide, text))


def is_secret_key(key: str) -> bool:
    """Return whether a setting's name says that its value is a credential."""
    return _SECRET_KEY.search(key.lower()) is not None


def redact_tree(tree: Any) -> Any:
    """Return nested settings with credentials hidden, whether they are in a URI or under a key such as `token`."""
    if isinstance(tree, dict):
        return {
            key: HIDDEN if is_secret_key(str(key)) and isinstance(value, str) else redact_tree(value)
            for key, value in tree.items()
        }
    if isinstance(tree, list):
        return [redact_tree(value) for value in tree]
    return redact(tree) if isinstance(tree, str) else tree
