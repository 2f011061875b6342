"""Reading files as people save them, and writing them so that half a file is never taken for whole."""

import json
import os
import uuid
from pathlib import Path
from typing import Any

from pipeline.errors import UserError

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


def read_text(path: Path) -> str:
    """A text file as people save it: in UTF-8, in UTF-16 with its BOM, or in Windows' Western code page."""
    from bs4 import UnicodeDammit  # here, since most commands read no such file and should not wait for it

    if (megabytes := path.stat().st_size / 1e6) > MAX_TEXT_MB:
        raise UserError(
            f"{path} has {megabytes:.1f} MB, past the limit of {MAX_TEXT_MB}. Check that it is the right file."
        )
    return UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252", "latin-1"]).unicode_markup or ""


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
