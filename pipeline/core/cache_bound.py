"""Keeping the cache within its bound. Nothing is removed while another command may be using it."""

import os
import platform
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from pipeline.core.files import make_ignored_folder
from pipeline.core.settings import Settings

BYTES_PER_GB = 10**9
# A search keeps its losers' entries up to this size, since they save time and take little room.
LARGE_BYTES = 5 * 10**6
# Training would not give these models again, so they go only after all that can be made anew.
_GOES_LAST = "recovered"
# Each running command holds a lock in a folder of this name.
_USERS = "in_use"


@dataclass(frozen=True)
class Entry:
    """One folder of the cache. The times are in seconds since the epoch."""

    folder: Path
    size: int
    made_at: float
    used_at: float

    @property
    def kind(self) -> str:
        return self.folder.parent.name

    def remove(self) -> None:
        """Remove the entry, beginning with the record that vouches for it."""
        for suffix in (".json", ".lock"):
            self.folder.with_suffix(suffix).unlink(missing_ok=True)
        shutil.rmtree(self.folder, ignore_errors=True)


def entries_in(root: Path) -> list[Entry]:
    """Return the cache's entries, the least recently used first. Whatever else lies in its folder is not one."""
    entries = []
    for folder in root.glob("*/*"):
        record = folder.with_suffix(".json")
        is_entry = re.fullmatch(r"[0-9a-f]{32}(\.partial)?", folder.name) and folder.is_dir()
        if is_entry and not folder.is_symlink() and (record.exists() or folder.with_suffix(".lock").exists()):
            with suppress(OSError):
                size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
                used_at = record.stat().st_mtime if record.exists() else 0
                entries.append(Entry(folder, size, folder.stat().st_mtime, used_at))
    return sorted(entries, key=lambda entry: entry.used_at)


@contextmanager
def using_cache(root: Path) -> Iterator[None]:
    """Tell other commands, for the length of the block, that they must remove nothing."""
    with ExitStack() as held:
        # A plain job must not need a cache that it can write.
        with suppress(OSError):
            make_ignored_folder(root)
            file = root / _USERS / _own_lock_name()
            lock = FileLock(file.absolute(), is_singleton=True)
            if not lock.is_locked:
                held.callback(file.unlink, missing_ok=True)
                held.enter_context(lock)
        yield


@contextmanager
def bounded_cache(settings: Settings) -> Iterator[None]:
    """Use the cache in the block, and then remove the least recently used entries that are over its bound."""
    root = settings.project.cache.root
    with using_cache(root):
        yield
    entries = entries_in(root)
    excess = sum(entry.size for entry in entries) - settings.cache_limit_gb * BYTES_PER_GB
    if excess > 0 and not is_used_by_another(root):
        for entry in sorted(entries, key=lambda entry: entry.kind == _GOES_LAST):
            if excess > 0:
                entry.remove()
                excess -= entry.size


def remove_large_unused(root: Path, made_after: float, unused_since: float) -> None:
    """Remove the large entries that were made after the first time, and have not been used since the second.

    If another command has used the cache since the first time, trained models stay, since they may be its own.
    """
    users = root / _USERS
    # Each command makes and removes a lock there, which changes the folder's time.
    was_shared = users.exists() and users.stat().st_mtime > made_after
    if is_used_by_another(root):
        return
    for entry in entries_in(root):
        is_unused = entry.made_at > made_after and entry.used_at < unused_since
        if is_unused and entry.size > LARGE_BYTES and not (was_shared and entry.kind == _GOES_LAST):
            entry.remove()


def is_used_by_another(root: Path) -> bool:
    """Return whether another running command uses the cache."""
    for file in (root / _USERS).glob("*.lock"):
        if file.name != _own_lock_name():
            try:
                with FileLock(file, blocking=False):
                    file.unlink()  # Its command was killed.
            except (Timeout, OSError):
                return True
    return False


def _own_lock_name() -> str:
    return f"{platform.node()}-{os.getpid()}.lock"
