"""Reading `data.classes`: the names of a model's outputs."""

import csv
import json
import re
from pathlib import Path

from pipeline.errors import UserError
from pipeline.files import read_text

_HEADERS = {"class", "classes", "name", "names", "label", "labels", "class name", "class_name", "category"}
_INDEX = re.compile(r"\d+(\.0+)?")


def read_class_list(path: Path, outputs: int) -> list[list[str]]:
    """For each output, the names that it goes by."""
    try:
        text = read_text(path)
    except OSError as error:
        raise UserError(f"data.classes: {path} cannot be read: {error.strerror}. Check the path.") from None
    rows = _json_rows(text, path) if path.suffix.lower() == ".json" else _text_rows(text)
    if (names := _by_index(rows, path) or _by_index(rows[1:], path)) is None:
        has_header = len(rows) == outputs + 1 and rows[0][0].casefold() in _HEADERS
        names = rows[1:] if has_header else rows
    if len(names) != outputs:
        raise UserError(
            f"data.classes: {path.name} names {len(names)} classes and the model has {outputs} outputs. "
            "List every class, one a line, in the order of the outputs."
        )
    # "n01440764 tench, Tinca tinca" goes by its id, by each name, and by all of that together.
    return [list(dict.fromkeys([*row, ", ".join(row), *_without_id(row[0])])) for row in names]


def _without_id(name: str) -> tuple[str, ...]:
    match = re.fullmatch(r"(n\d{8})\s+(.+)", name)
    return match.groups() if match else ()


def _text_rows(text: str) -> list[list[str]]:
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith(("#", "sep="))]
    delimiter = max(",;\t", key=lambda mark: sum(mark in line for line in lines))
    rows = (
        [cell.strip() for cell in row if cell.strip()]
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    )
    return [row for row in rows if row]


def _json_rows(text: str, path: Path) -> list[list[str]]:
    try:
        content = json.loads(text)
    except json.JSONDecodeError as error:
        raise UserError(f"data.classes: {path.name} is not valid JSON. Correct line {error.lineno}.") from None
    if isinstance(content, dict):
        if all(isinstance(value, int) for value in content.values()):  # as ImageFolder.class_to_idx
            content = {index: name for name, index in content.items()}
        return [[str(key), *map(str, value if isinstance(value, list) else [value])] for key, value in content.items()]
    return [[str(item)] for item in content] if isinstance(content, list) else []


def _by_index(rows: list[list[str]], path: Path) -> list[list[str]] | None:
    """Rows put in the order of their index column, if they have one."""
    for column in (0, -1):
        if rows and all(len(row) > 1 and _INDEX.fullmatch(row[column]) for row in rows):
            indexed = {int(float(row[column])): row[1:] if column == 0 else row[:-1] for row in rows}
            if sorted(indexed) != list(range(len(rows))):
                raise UserError(
                    f"data.classes: the numbers in {path.name} are not 0 to {len(rows) - 1}, once each. "
                    "Number the classes as the model's outputs are, from 0."
                )
            return [indexed[index] for index in range(len(rows))]
    return None
