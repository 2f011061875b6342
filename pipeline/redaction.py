"""Keeping credentials out of everything that is printed or stored."""

import re
from typing import Any

# Greedy up to the last @, because people leave an @ in a password unescaped.
_USER_INFO = re.compile(r"(://[^\s/:@]*):(?!\d+/)\S+@")
_TOKEN_AS_USER = re.compile(r"(https?://)[^\s/:@]+@")
_QUERY = re.compile(r"([?&;]\w*(?:password|passwd|pwd|token|secret)=)[^\s&;'\"]+", re.IGNORECASE)
_SECRET_KEY = re.compile(r"(?:^|[._])(?:password|secret|api_key|(?:hf_|auth_|access_)token)$|(?:^|\.)token$")
HIDDEN = "***"


def redact(text: str) -> str:
    """The text with the credentials of every URI in it hidden."""
    text = _USER_INFO.sub(rf"\1:{HIDDEN}@", text)
    text = _TOKEN_AS_USER.sub(rf"\1{HIDDEN}@", text)
    return _QUERY.sub(rf"\1{HIDDEN}", text)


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
