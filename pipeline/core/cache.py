"""Work that the cells of a sweep share, kept on disk under a hash of all that went into it."""

import hashlib
import json
import shutil
from collections.abc import Callable, Mapping, Set
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock

from pipeline.core.errors import UserError
from pipeline.core.files import write_atomically
from pipeline.core.identity import Identity

# Raise it when the same inputs come to give another entry.
_REVISION = 1


def digest(*parts: object) -> str:
    """Return the SHA-256 of the parts' canonical JSON, which is the same in every process and for equal values."""
    return hashlib.sha256(json.dumps(_plain(parts), sort_keys=True).encode()).hexdigest()


def _plain(value: Any) -> Any:
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    if isinstance(value, Mapping):
        return {json.dumps(_plain(key)): _plain(item) for key, item in value.items()}
    if isinstance(value, Set):
        return sorted(json.dumps(_plain(item), sort_keys=True) for item in value)
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    if is_dataclass(value):
        return {one.name: _plain(getattr(value, one.name)) for one in fields(value)}
    # An array's text leaves values out. What else is left, such as a path, a device or a dtype, is known by its text.
    return value.tolist() if hasattr(value, "tolist") else str(value)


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
class _Record:
    """Lies beside an entry: whose work it is, and the hash of each of its files."""

    identity: Identity
    files: dict[str, str]


@dataclass(frozen=True)
class Cache:
    """Folders under `root`. An entry is used again only if it is whole, and was made for the same identity."""

    root: Path
    salt: str = ""  # for a plug-in, the hash of its code: a changed one finds none of its old entries
    identity: Identity = field(default_factory=Identity)

    def of(self, identity: Identity) -> "Cache":
        """The same cache, for work on a model or data of this identity."""
        return replace(self, identity=self.identity | identity)

    def place(self, kind: str, key: object) -> Path:
        """Return where the entry for this key lies, whether or not it has been made. The key is hashed by `digest`."""
        return self.root / kind / digest(_REVISION, package_version("torch"), key, self.salt, self.identity.hashes)[:32]

    def entry(self, kind: str, key: object, fill: Callable[[Path], object]) -> Path:
        """The entry's folder. If it is missing, damaged or stale, `fill` makes it; it appears whole or not at all."""
        entry = self.place(kind, key)
        if self._is_usable(entry):
            return entry
        partial = entry.with_suffix(".partial")
        with self._turn_at(entry):
            if not self._is_usable(entry):
                shutil.rmtree(partial, ignore_errors=True)  # left by a run that was killed
                partial.mkdir()
                try:
                    fill(partial)
                    shutil.rmtree(entry, ignore_errors=True)
                    record = _Record(self.identity, _hashes_in(partial))
                    write_atomically(entry.with_suffix(".json"), msgspec.json.encode(record))
                    partial.rename(entry)
                finally:
                    shutil.rmtree(partial, ignore_errors=True)
        return entry

    def _is_usable(self, entry: Path) -> bool:
        if not entry.is_dir():
            return False
        try:
            record = msgspec.json.decode(entry.with_suffix(".json").read_bytes(), type=_Record)
            return not record.identity.changes(self.identity) and record.files == _hashes_in(entry)
        except (OSError, msgspec.DecodeError):
            return False

    def _turn_at(self, entry: Path) -> AbstractContextManager[object]:
        try:
            entry.parent.mkdir(parents=True, exist_ok=True)
            return FileLock(entry.with_suffix(".lock")).acquire()
        except OSError as error:
            raise UnwritableCache(
                f"The cache {self.root} cannot be written: {error.strerror}. Set cache_folder to a folder that can."
            ) from None


class UnwritableCache(UserError):
    """Work that can do without the cache may catch this."""


def _hashes_in(folder: Path) -> dict[str, str]:
    return {file.relative_to(folder).as_posix(): file_digest(file) for file in folder.rglob("*") if file.is_file()}
