"""Reading files as people save them, and writing them so that half a file is never taken for whole."""

import json
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pipeline.core.errors import UserError

# This limits the size of a class list, an index of shards or a YAML file. ImageNet-21k's class list has 1 MB.
MAX_TEXT_MB = 4


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace the file in one step, once its new content is on the disk."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _detect_encoding(content: bytes) -> Any:
    """Return an object with the content's `original_encoding`, and its decoded text as `unicode_markup`."""
    # This is imported late, since most commands read no such file and should not wait for the import.
    from bs4 import UnicodeDammit

    return UnicodeDammit(content, user_encodings=["utf-8", "cp1252", "latin-1"])


def text_lines(path: Path) -> Iterator[str]:
    """Yield the lines of a text file of any size, with their line ends.

    The encoding is detected from the file's first MAX_TEXT_MB. Raise UserError if the rest is in another one.
    """
    with path.open("rb") as file:
        head = file.read(MAX_TEXT_MB * 10**6) + file.readline(MAX_TEXT_MB * 10**6)
    if len(head) % 2:
        # The file may be in UTF-16, which can be decoded only in whole units of two bytes.
        head += b"\0"
    encoding = _detect_encoding(head).original_encoding
    try:
        with path.open(encoding=encoding, newline="") as lines:
            yield lines.readline().removeprefix("\ufeff")
            yield from lines
    except UnicodeError:
        raise UserError(
            f"{path.name} begins in {encoding}, and goes on in another encoding. Save it as UTF-8."
        ) from None


def read_text(path: Path) -> str:
    """Return the text of a file in UTF-8, in UTF-16 with its BOM, or in Windows' Western code page.

    Raise UserError if the file is larger than MAX_TEXT_MB.
    """
    megabytes = path.stat().st_size / 1e6
    if megabytes > MAX_TEXT_MB:
        raise UserError(
            f"{path} has {megabytes:.1f} MB, past the limit of {MAX_TEXT_MB}. Check that it is the right file."
        )
    return _detect_encoding(path.read_bytes()).unicode_markup or ""


def read_json(path: Path) -> Any:
    """Return the content of a user's JSON file. Raise UserError if it is not valid."""
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{path.name} is not valid JSON. Correct line {error.lineno}.") from None
    except (RecursionError, ValueError):
        raise UserError(
            f"{path.name} is nested too deeply, or has too long a number. Check that it is the right file."
        ) from None


def relative(path: Path) -> Path:
    """Return the path for printing: relative to the working directory if it lies below that, or else unchanged."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
