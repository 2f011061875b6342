"""The folders that a job works from."""

import os
from dataclasses import dataclass
from pathlib import Path

from pipeline.core.cache import Cache


@dataclass(frozen=True)
class Project:
    """Where the user's paths start, where their code is imported from, and where the cache lies."""

    start_folder: str = "."
    config_folder: str | None = None
    cache_folder: str = ".pipeline_cache"

    def path(self, text: str) -> Path:
        """Return a path from the settings as an absolute path. A relative one is taken from the starting folder."""
        # Path.expanduser would raise for a `~name` that is no user's.
        expanded = os.path.expanduser(text)  # noqa: PTH111
        return (Path(self.start_folder) / expanded).absolute()

    @property
    def cache(self) -> Cache:
        """The cache that all of the project's jobs share."""
        return Cache(self.path(self.cache_folder))
