"""Reading files as people save them, and writing them so that half a file is never taken for whole."""

import json
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pipeline.core.errors import UserError

# Of a class list, an index of shards or a YAML file. ImageNet-21k's class list has 1 MB.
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


def _decoded(content: bytes) -> Any:
    from bs4 import UnicodeDammit  # here, since most commands read no such file and should not wait for it

    return UnicodeDammit(content, user_encodings=["utf-8", "cp1252", "latin-1"])


def text_lines(path: Path) -> Iterator[str]:
    """The lines of a text file of any size, with their ends. Its first MAX_TEXT_MB tell its encoding."""
    with path.open("rb") as file:
        head = file.read(MAX_TEXT_MB * 10**6) + file.readline(MAX_TEXT_MB * 10**6)
    encoding = _decoded(head + b"\0" * (len(head) % 2)).original_encoding  # whole units, should it be UTF-16
    try:
        with path.open(encoding=encoding, newline="") as lines:
            yield lines.readline().removeprefix("\ufeff")
            yield from lines
    except UnicodeError:
        raise UserError(
            f"{path.name} begins in {encoding}, and goes on in another encoding. Save it as UTF-8."
        ) from None


def read_text(path: Path) -> str:
    """A text file as people save it: in UTF-8, in UTF-16 with its BOM, or in Windows' Western code page."""
    if (megabytes := path.stat().st_size / 1e6) > MAX_TEXT_MB:
        raise UserError(
            f"{path} has {megabytes:.1f} MB, past the limit of {MAX_TEXT_MB}. Check that it is the right file."
        )
    return _decoded(path.read_bytes()).unicode_markup or ""


def read_json(path: Path) -> Any:
    """The content of a user's JSON file. Raises UserError if it is not valid."""
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{path.name} is not valid JSON. Correct line {error.lineno}.") from None
    except (RecursionError, ValueError):
        raise UserError(
            f"{path.name} is nested too deeply, or has too long a number. Check that it is the right file."
        ) from None


def relative(path: Path) -> Path:
    """The path from the working directory if it lies below that, for printing."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
