"""Work that the cells of a sweep share, kept on disk under a hash of all that went into it."""

import hashlib
import shutil
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from filelock import FileLock

from pipeline.settings import Settings

# Raise it when the same inputs come to give another entry.
_REVISION = 1


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def cached(settings: Settings, kind: str, key: object, fill: Callable[[Path], object]) -> Path:
    """The entry's folder. If there is none, `fill` makes it, and it appears whole or not at all."""
    entry = settings.path(settings.cache_folder) / kind / digest(_REVISION, metadata.version("torch"), key)[:32]
    if entry.is_dir():
        return entry
    entry.parent.mkdir(parents=True, exist_ok=True)
    partial = entry.with_suffix(".partial")
    with FileLock(entry.with_suffix(".lock")):
        if not entry.is_dir():
            shutil.rmtree(partial, ignore_errors=True)  # left by a run that was killed
            partial.mkdir()
            try:
                fill(partial)
                partial.rename(entry)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return entry
