"""Stand-ins for transformers' tokenizers and processors, with only NumPy, `tokenizers` and Pillow.

Each offers as much of its original's interface as the processors use. An export gets one only if it gave the same
arrays as the original on the user's samples.
"""

import importlib
import json
from pathlib import Path
from typing import Any

# A stand-in writes its class and its arguments to a file of this name.
LIGHT_FILE = "light.json"


def save_light(stand_in: Any, folder: Path, arguments: dict[str, Any]) -> None:
    """Write what `load_light` needs to make the stand-in again."""
    folder.mkdir(parents=True, exist_ok=True)
    kind = f"{type(stand_in).__module__.rpartition('.')[2]}:{type(stand_in).__name__}"
    (folder / LIGHT_FILE).write_text(json.dumps({"kind": kind, **arguments}), encoding="utf-8")


def load_light(folder: Path) -> Any:
    """Return the stand-in that was saved in the folder."""
    arguments = json.loads((folder / LIGHT_FILE).read_text(encoding="utf-8"))
    module, _, name = arguments.pop("kind").partition(":")
    if (folder / "tokenizer.json").exists():
        arguments["definition"] = (folder / "tokenizer.json").read_text(encoding="utf-8")
    return getattr(importlib.import_module(f".{module}", __package__), name)(**arguments)
