"""Walking folders as people really keep them, and hashing their files."""

import json
import os
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

from pipeline.core.cache import Cache, file_digest


def files_under(folder: Path, extensions: Container[str], above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield the files with these extensions at any depth, except hidden ones and those that other programs leave."""
    real = folder.resolve()
    if real in above:  # A link leads back to a folder that is being walked.
        return
    for entry in list(os.scandir(folder)):
        if is_shown(entry.name) and entry.is_dir():
            yield from files_under(Path(entry), extensions, above | {real})
        elif is_shown(entry.name) and Path(entry).suffix.lower() in extensions:
            yield Path(entry)


def is_shown(name: str) -> bool:
    """Return whether a file or folder of this name is the user's, and not hidden or left by another program."""
    return not name.startswith(".") and name not in ("__MACOSX", "__pycache__", "@eaDir")


def content_digests(files: Sequence[Path], cache: Cache) -> list[str]:
    """Return a hash of each file. The hashes are cached until a file's size, place or times change."""

    def fill(entry: Path) -> None:
        (entry / "digests.json").write_text(json.dumps([_digest_if_readable(file) for file in files]))

    stamps = [(str(file), *_stamp(file)) for file in files]
    return json.loads((cache.entry("images", stamps, fill) / "digests.json").read_text())


def _stamp(file: Path) -> tuple[int, ...]:
    """Return a file's size, inode and times, or nothing if it does not exist."""
    if not os.path.lexists(file):
        return ()
    status = file.stat() if file.exists() else file.lstat()
    return status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


def _digest_if_readable(file: Path) -> str:
    try:
        return file_digest(file)
    except OSError:
        return f"unreadable {file}"
