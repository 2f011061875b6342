"""Keeping the user's secrets, and the folders of their machine, out of an export."""

import ast
import json
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pipeline.core.redaction import HIDDEN, redact

# Libraries note in such files where they loaded a model from.
_SETTINGS_FILES = ("*.json", "*.xml")
# A path begins where no name, relative path or address goes on. The folder of a model follows `hf/`.
_START_OF_A_PATH = r"(?:(?<![\w./-])|(?<=hf/)|(?<=:///))"
# These are the folders of an absolute path.
_FOLDERS = re.compile(r"(?<![\w./:<-])/(?:[\w.-]+/)+(?=[\w.-])")
_SECRET_NAME = re.compile(
    r"(password|passwd|secret|token|credentials?|authorization|key_id|(api|access|secret|private|auth)_?key)$"
)


def without_secrets(statement: ast.stmt) -> ast.stmt:
    """Blank out the secrets, paths and docstrings that stand beside needed code, as in one class of settings.

    If the transform does need one, the export's check finds that it no longer works.
    """
    for node in ast.walk(statement):
        for name, value in _named_values(node):
            for constant in _texts_in(value):
                if _is_secret(name.lower(), str(constant.value)):
                    constant.value = HIDDEN
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ...
    for constant in _texts_in(statement):
        constant.value = _FOLDERS.sub("", redact(str(constant.value)))
    return statement


def _named_values(node: ast.AST) -> list[tuple[str, ast.expr]]:
    """Return the values to which a dict, a keyword, an assignment or a list of parameters gives a name."""
    named: list[tuple[str, ast.expr | None]] = []
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        named = [(str(key.value), value) for key, value in pairs if isinstance(key, ast.Constant)]
    elif isinstance(node, ast.keyword):
        named = [(node.arg or "", node.value)]
    elif isinstance(node, ast.Assign | ast.AnnAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        named = [(ast.unparse(target).rstrip("']"), node.value) for target in targets]
    elif isinstance(node, ast.arguments):
        # The defaults belong to the last parameters.
        parameters = reversed([*node.posonlyargs, *node.args, *node.kwonlyargs])
        defaults = reversed([*node.defaults, *node.kw_defaults])
        named = [(parameter.arg, default) for parameter, default in zip(parameters, defaults, strict=False)]
    return [(name, value) for name, value in named if value]


def _texts_in(node: ast.AST) -> Iterator[ast.Constant]:
    return (inner for inner in ast.walk(node) if isinstance(inner, ast.Constant) and isinstance(inner.value, str))


def _is_secret(name: str, text: str) -> bool:
    """Return whether a text that goes into a variable of this name is likely to be a credential."""
    is_environment_variable = re.fullmatch("[A-Z]+(_[A-Z]+)+", text)
    if _SECRET_NAME.search(name):
        return not is_environment_variable
    # Any other key may be that of a dict, as `image_key = "image"` is.
    return name.endswith("key") and not (is_environment_variable or re.fullmatch("[a-z_]{1,20}", text))


def without_folders(text: str, settings: Mapping[str, Any]) -> str:
    """Return JSON or XML in which each path of this machine is relative, or else is only its last name."""
    given = [Path(value.removeprefix("hf/")) for value in _texts_of(dict(settings))]
    start = Path(settings["start_folder"])
    outside = [path.parent for path in given if path.is_absolute() and not path.is_relative_to(start)]
    folders = {str(folder) for folder in (start, *outside, Path(sys.prefix), Path.home()) if len(folder.parts) > 1}
    for folder in sorted(folders, key=len, reverse=True):
        for written in {folder, json.dumps(folder)[1:-1]}:
            text = re.sub(_START_OF_A_PATH + re.escape(f"{written}/"), "", text).replace(f'"{written}"', '"."')
    return text


def _texts_of(value: Any) -> Iterator[str]:
    """Yield the texts in a setting, however deep they lie in its lists and dicts."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_of(item)


def remove_folders_from(export: Path, settings: Mapping[str, Any]) -> None:
    """Rewrite the files of settings that libraries have saved into the export. A vocabulary is left as it is."""
    for pattern in _SETTINGS_FILES:
        for file in export.rglob(pattern):
            if not any(word in file.name for word in ("vocab", "tokenizer.json", "light")):
                file.write_text(without_folders(file.read_text(encoding="utf-8"), settings), encoding="utf-8")
