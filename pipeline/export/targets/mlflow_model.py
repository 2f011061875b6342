"""Serves an export as a model of MLflow, which imports a copy of this file by its name."""

import base64
import json
import runpy
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np


class ExportedModel:
    """Takes raw inputs or tensors. Each kind loads the model when it is first asked for."""

    def __init__(self, folder: Path) -> None:
        self._export = runpy.run_path(str(folder / "load.py"))
        self._manifest = json.loads((folder / "manifest.json").read_text(encoding="utf-8"))
        self._raw = self._manifest["raw"]

    def predict(self, given: Any, params: dict[str, Any] | None = None) -> Any:
        """Return what `load(raw=True)` does for texts or files, and the model's outputs for tensors."""
        try:
            return self._answer(given, params or {})
        except ValueError as error:
            from mlflow import MlflowException

            raise MlflowException.invalid_parameter_value(str(error)) from None

    @cached_property
    def _on_items(self) -> Any:
        return self._export["load"](raw=True)

    @cached_property
    def _on_arrays(self) -> Any:
        return self._export["load_for_arrays"]()

    def _answer(self, given: Any, params: dict[str, Any]) -> Any:
        names = list(self._manifest["inputs"])
        if hasattr(given, "columns"):
            given = {name: given[name].tolist() for name in given.columns}
        if isinstance(given, dict) and set(names) <= set(given) and not (self._raw and self._raw["generates"]):
            return self._on_arrays({name: np.array(given[name]) for name in names})
        if not isinstance(given, dict) and not (self._raw and isinstance(np.ravel(given)[0], str | bytes | Path)):
            return self._on_arrays(np.array(given.tolist()) if given.dtype == object else given)
        items = self._items_in(given) if isinstance(given, dict) else np.ravel(given).tolist()
        if self._raw["takes"] != "text":
            # A text is never taken for a file's name, or any client could have the server read its files.
            items = [_file_content(item) if isinstance(item, str) else item for item in items]
        return self._on_items(items, **params)

    def _items_in(self, columns: dict[Any, list[Any]]) -> list[Any]:
        """Return the samples of a table. MLflow numbers the columns of a plain list."""
        takes = self._raw["takes"] if self._raw else None
        if "messages" in columns:
            return [list(conversation) for conversation in columns["messages"]]
        parts = [columns[name] for name in (takes, "text_pair", "prompt", 0, 1, 2) if name in columns]
        if not takes or not 0 < len(parts) <= (2 if takes == "text" and not self._raw["generates"] else 1):
            wanted = 'whole texts, such as {"inputs": ["a text"]}' if takes == "text" else "a list of samples"
            raise ValueError(f"Send {wanted}, or the columns that the model's signature names.")
        return parts[0] if len(parts) == 1 else list(zip(*parts, strict=True))


def _file_content(text: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise ValueError("Send each file's content in base64. Names of files are not opened.") from None


def _load_pyfunc(path: str) -> ExportedModel:
    return ExportedModel(Path(path))
