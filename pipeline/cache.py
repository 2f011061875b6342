"""Work that the cells of a sweep share, kept on disk under a hash of all that went into it."""

import hashlib
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import metadata
from pathlib import Path

import msgspec
from filelock import FileLock

from pipeline.errors import UserError
from pipeline.files import write_atomically
from pipeline.identity import Identity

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
    makes_nothing: bool = False  # for entries that can no longer be made as they were

    def of(self, identity: Identity) -> "Cache":
        """The same cache, for work on a model or data of this identity."""
        return replace(self, identity=self.identity | identity)

    def place(self, kind: str, key: object) -> Path:
        """Where the entry for this key lies, whether or not it has been made. The key's `repr` is hashed."""
        hashes = sorted(self.identity.hashes.items())
        salted = (key, self.salt, hashes) if self.salt or hashes else key
        return self.root / kind / digest(_REVISION, package_version("torch"), salted)[:32]

    def entry(self, kind: str, key: object, fill: Callable[[Path], object]) -> Path:
        """The entry's folder. If it is missing, damaged or stale, `fill` makes it; it appears whole or not at all."""
        entry = self.place(kind, key)
        if self._is_usable(entry):
            return entry
        if self.makes_nothing:
            raise UserError(f"{self.root} no longer holds what this run was made of. Measure it again.")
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
        except FileNotFoundError:  # format 1 kept no records, and its runs have no identity
            return self.identity == Identity()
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
