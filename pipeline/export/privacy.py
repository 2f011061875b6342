"""Keeping the folders of the user's machine out of an export."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline.core.settings.schema import flatten

# Libraries note in such files where they loaded a model from.
_SETTINGS_FILES = ("*.json", "*.xml")


def without_folders(text: str, settings: Mapping[str, Any]) -> str:
    """Return JSON or XML in which each path of this machine is relative, or else is only its last name."""
    given = [Path(value.removeprefix("hf/")) for value in flatten(settings).values() if isinstance(value, str)]
    start = Path(settings["start_folder"])
    outside = [path.parent for path in given if path.is_absolute() and not path.is_relative_to(start)]
    folders = {str(folder) for folder in (start, *outside, Path(sys.prefix), Path.home()) if len(folder.parts) > 1}
    for folder in sorted(folders, key=len, reverse=True):
        for written in {folder, json.dumps(folder)[1:-1]}:
            text = text.replace(f"{written}/", "").replace(f'"{written}"', '"."')
    return text


def remove_folders_from(export: Path, settings: Mapping[str, Any]) -> None:
    """Rewrite the files of settings that libraries have saved into the export. A vocabulary is left as it is."""
    for pattern in _SETTINGS_FILES:
        for file in export.rglob(pattern):
            if not any(word in file.name for word in ("vocab", "tokenizer.json", "light")):
                file.write_text(without_folders(file.read_text(encoding="utf-8"), settings), encoding="utf-8")
