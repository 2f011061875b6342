"""Work that the jobs of a sweep share, kept on disk under a hash of all that went into it."""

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
from pipeline.core.files import make_ignored_folder, write_atomically
from pipeline.core.identity import Identity

# Raise this number when a change to the code makes the same inputs give a different entry.
_REVISION = 1


def digest(*parts: object) -> str:
    """Return the SHA-256 of the parts' canonical JSON, which is the same in every process and for equal values."""
    return hashlib.sha256(json.dumps(_as_json_value(parts), sort_keys=True).encode()).hexdigest()


def _as_json_value(value: Any) -> Any:
    """Return the value in a form that JSON can hold, and that does not depend on the order of a set."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, list | tuple | range):
        return [_as_json_value(item) for item in value]
    if isinstance(value, Mapping):
        return {json.dumps(_as_json_value(key)): _as_json_value(item) for key, item in value.items()}
    if isinstance(value, Set):
        return sorted(json.dumps(_as_json_value(item), sort_keys=True) for item in value)
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    if is_dataclass(value):
        return {member.name: _as_json_value(getattr(value, member.name)) for member in fields(value)}
    if hasattr(value, "tolist"):
        # The text of a large array leaves values out, so it cannot stand for the array.
        return value.tolist()
    # Anything else, such as a path, a device or a dtype, is identified by its text.
    return str(value)


def file_digest(path: Path) -> str:
    """Return the SHA-256 of the file's content, without reading it into memory at once."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def package_version(package: str) -> str | None:
    """Return the installed version of a package, or None if it is not installed."""
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    return None


@dataclass(frozen=True)
class _Record:
    """The file beside an entry, with the identity that it was made for and the hash of each of its files."""

    identity: Identity
    files: dict[str, str]


@dataclass(frozen=True)
class Cache:
    """A cache of folders under `root`. An entry is reused only if it is intact and was made for the same identity."""

    root: Path
    # For a plug-in this is the hash of its code, so that a changed plug-in finds none of its old entries.
    salt: str = ""
    identity: Identity = field(default_factory=Identity)

    def of(self, identity: Identity) -> "Cache":
        """Return the same cache, for work on a model or data with this identity."""
        return replace(self, identity=self.identity | identity)

    def place(self, kind: str, key: object) -> Path:
        """Return where the entry for this key lies, whether or not it has been made. The key is hashed by `digest`."""
        key_hash = digest(_REVISION, package_version("torch"), key, self.salt, self.identity.hashes)
        return self.root / kind / key_hash[:32]

    def entry(self, kind: str, key: object, fill: Callable[[Path], object]) -> Path:
        """Return the entry's folder, calling `fill` to make it if it is missing, damaged or stale.

        `fill` writes into a temporary folder, so the entry appears whole or not at all.
        """
        entry = self.place(kind, key)
        if self._is_usable(entry):
            with suppress(OSError):  # The record's time says when the entry was last used.
                entry.with_suffix(".json").touch()
            return entry
        partial = entry.with_suffix(".partial")
        with self._lock(entry):
            if not self._is_usable(entry):
                # A run that was killed may have left this folder behind.
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                try:
                    fill(partial)
                    shutil.rmtree(entry, ignore_errors=True)
                    record = _Record(self.identity, _file_hashes(partial))
                    write_atomically(entry.with_suffix(".json"), msgspec.json.encode(record))
                    partial.rename(entry)
                finally:
                    shutil.rmtree(partial, ignore_errors=True)
        return entry

    def _is_usable(self, entry: Path) -> bool:
        """Return whether the entry exists, was made for this identity, and still has the files that were recorded."""
        if not entry.is_dir():
            return False
        try:
            record = msgspec.json.decode(entry.with_suffix(".json").read_bytes(), type=_Record)
            return not record.identity.changes(self.identity) and record.files == _file_hashes(entry)
        except (OSError, msgspec.DecodeError):
            return False

    def _lock(self, entry: Path) -> AbstractContextManager[object]:
        """Wait for the entry's lock and return it. Raise UnwritableCache if the cache cannot be written."""
        try:
            make_ignored_folder(self.root)
            entry.parent.mkdir(exist_ok=True)
            return FileLock(entry.with_suffix(".lock")).acquire()
        except OSError as error:
            raise UnwritableCache(
                f"The cache {self.root} cannot be written: {error.strerror}. Set cache_folder to a folder that can."
            ) from None


class UnwritableCache(UserError):
    """The cache's folder cannot be written. Work that can do without the cache may catch this."""


def _file_hashes(folder: Path) -> dict[str, str]:
    """Return the hash of every file below the folder, by its relative path."""
    return {file.relative_to(folder).as_posix(): file_digest(file) for file in folder.rglob("*") if file.is_file()}
