"""Reading files as people save them, and writing them so that half a file is never taken for whole."""

import os
import uuid
from pathlib import Path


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

    return UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252", "latin-1"]).unicode_markup or ""
