"""Work that the cells of a sweep share, kept on disk under a hash of all that went into it."""

import hashlib
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

from filelock import FileLock

# Raise it when the same inputs come to give another entry.
_REVISION = 1


def digest(*parts: object) -> str:
    """A hash of the parts' `repr`, which must therefore be the same in every process."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def file_digest(path: Path) -> str:
    """The SHA-256 of the file's content, read in pieces."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def package_version(package: str) -> str | None:
    """None if it is not installed."""
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    return None


@dataclass(frozen=True)
class Cache:
    """Folders under `root`, each named by its key's `repr`, torch's version and the salt."""

    root: Path
    salt: str = ""  # for a plug-in, the hash of its code: a changed one finds none of its old entries

    def place(self, kind: str, key: object) -> Path:
        """Where the entry for this key lies, whether or not it has been made."""
        salted = (key, self.salt) if self.salt else key
        return self.root / kind / digest(_REVISION, package_version("torch"), salted)[:32]

    def entry(self, kind: str, key: object, fill: Callable[[Path], object]) -> Path:
        """The entry's folder. If there is none, `fill` makes it, and it appears whole or not at all."""
        entry = self.place(kind, key)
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
