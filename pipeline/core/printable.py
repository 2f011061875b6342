"""Keeping text that came from users' files and code from acting on a terminal, or from failing to be saved."""

import re

# This matches control characters other than tab and newline, and the surrogates that stand for non-UTF-8 bytes.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Return the text with each unprintable character written as an escape, such as `\\x1b`."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
