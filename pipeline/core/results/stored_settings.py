"""The settings of a stored result, as they apply on this machine."""

from dataclasses import replace
from pathlib import Path

import msgspec

from pipeline.core.results.result import Result
from pipeline.core.settings import Settings


def settings_of(result: Result) -> Settings:
    """Return the settings that a result was measured with."""
    settings = msgspec.convert(result.settings, Settings)
    if Path(settings.start_folder).is_dir():
        return settings
    # The project has moved, or the result is from another machine, so its paths start from here.
    return replace(settings, start_folder=str(Path.cwd()))
