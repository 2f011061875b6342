"""Reading `data.classes`: the names of a model's outputs, as text, a table, JSON or YAML."""

import csv
import re
from pathlib import Path
from typing import Any

import yaml

from pipeline.core.errors import UserError, one_line, some
from pipeline.core.files import read_json, read_text

Rows = list[list[str]]
# Where configs and data set descriptions keep their classes, the surest first.
_LISTS = (
    "id2label",
    "idx_to_class",
    "names",
    "class_names",
    "classes",
    "labels",
    "categories",
    "label2id",
    "class_to_idx",
)
_INDEX_HEADERS = re.compile(r"(.*[ _])?(index|idx|id|no\.?|number|#)")
_NUMBER = re.compile(r"\d{1,9}(\.0+)?")
_NUMBERED_LINE = re.compile(r"(\d{1,9})\s*[:.)=\s]\s*['\"]?(.+?)['\"]?,?")
_FIX = "List every class, one a line, in the order of the outputs."


def read_class_list(path: Path, outputs: int) -> Rows:
    """For each output, the names that it goes by. A file that could be read in two orders is refused."""
    try:
        is_nested = path.suffix.lower() in (".json", ".yaml", ".yml")
        rows = _nested_rows(_nested(path), path) if is_nested else _text_rows(read_text(path))
    except OSError as error:
        raise UserError(f"data.classes: {path} cannot be read: {error.strerror}. Check the path.") from None
    except (csv.Error, yaml.YAMLError, RecursionError) as error:
        raise UserError(f"data.classes: {path.name} cannot be read ({one_line(error)}). {_FIX}") from None
    header, rows = _without_header(rows, outputs, path)
    if len(rows) != outputs:
        raise UserError(
            f"data.classes: {path.name} names {len(rows)} classes and the model has {outputs} outputs. {_FIX}"
        )
    # "n01440764 tench, Tinca tinca" goes by its id, by each name, and by all of that together.
    named = ([cell for cell in row if cell] for row in _in_order(rows, header, path))
    return [list(dict.fromkeys([*row, ", ".join(row), *_without_id(row[0])])) if row else [] for row in named]


def _without_id(name: str) -> tuple[str, ...]:
    match = re.fullmatch(r"(n\d{8})\s+(.+)", name)
    return match.groups() if match else ()


def _text_rows(text: str) -> Rows:
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith(("#", "sep="))]
    numbered = [_NUMBERED_LINE.fullmatch(line.strip().strip("{}")) for line in lines]
    delimiter = max(",;\t|", key=lambda mark: sum(mark in line for line in lines))
    is_table = all(re.match(rf"\s*[\d.]+\s*{re.escape(delimiter)}", line) for line in lines)
    numbers = sorted(int(match[1]) for match in numbered if match)
    # Names can begin with a number too, but then those do not count up.
    if all(numbered) and not is_table and numbers and numbers in (list(range(n, n + len(lines))) for n in (0, 1)):
        return [[match[1], *map(str.strip, match[2].split(","))] for match in numbered if match]
    rows = ([cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    return [row for row in rows if any(row)]


def _nested(path: Path) -> Any:
    # As text throughout, since YAML would make booleans of classes called yes and no.
    return read_json(path) if path.suffix.lower() == ".json" else yaml.load(read_text(path), yaml.BaseLoader)


def _nested_rows(content: Any, path: Path) -> Rows:
    if isinstance(content, dict):
        lists = {str(key).lower(): value for key, value in content.items() if isinstance(value, list | dict)}
        content = next((lists[key] for key in _LISTS if key in lists), content)
    if (
        isinstance(content, dict)
        and len(content) == 1
        and isinstance(only := next(iter(content.values())), list | dict)
    ):
        content = only
    if isinstance(content, dict):
        return [[str(key), *_cells(value)] for key, value in content.items()]
    if not isinstance(content, list):
        raise UserError(f"data.classes: {path.name} holds no list of classes. {_FIX}")
    if content and all(isinstance(record, dict) for record in content):
        return [list(map(str, content[0])), *(_cells([record.get(key) for key in content[0]]) for record in content)]
    return [_cells(item) for item in content]


def _cells(value: Any) -> list[str]:
    values = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else [value]
    return ["" if cell is None or isinstance(cell, list | dict) else str(cell) for cell in values]


def _without_header(rows: Rows, outputs: int, path: Path) -> tuple[list[str], Rows]:
    """One row too many is a header, unless it could as well be a class that the model lacks."""
    if len(rows) <= outputs:
        return [], rows
    header, body = rows[-outputs - 1], rows[-outputs:]
    over_numbers = any(
        cell and not _NUMBER.fullmatch(cell) and all(_NUMBER.fullmatch(_cell(row, column)) for row in body)
        for column, cell in enumerate(header)
    )
    has_title = len(rows) > outputs + 1
    if over_numbers and all(sum(map(bool, row)) == 1 for row in rows[: -outputs - 1]):
        return header, body
    words = r"(.*[ _])?(class(es)?|names?|labels?|categor(y|ies)|species|breeds?|types?|titles?|tags?|synsets?|wnids?)"
    if not has_title and any(re.fullmatch(words, cell.casefold()) for cell in header):
        return header, body
    if not has_title:
        raise UserError(
            f"data.classes: {path.name} names {len(rows)} classes and the model has {outputs} outputs. "
            f"If its first line ({', '.join(header)}) is a header, remove it or call it name. Else: {_FIX}"
        )
    return [], rows


def _cell(row: list[str], column: int) -> str:
    return row[column] if column < len(row) else ""


def _in_order(rows: Rows, header: list[str], path: Path) -> Rows:
    """By their index column if they have one, and without the columns of numbers."""
    width = max(map(len, rows))
    numbers = {
        column: [int(float(row[column])) for row in rows]
        for column in range(width)
        if all(_NUMBER.fullmatch(_cell(row, column)) for row in rows)
    }
    has_names = any(_cell(row, column) for row in rows for column in range(width) if column not in numbers)
    if not has_names and len(numbers) == 1:  # the names are numbers
        return rows
    called_index = [column for column in numbers if _INDEX_HEADERS.fullmatch(_cell(header, column).casefold())]
    counting = [column for column, values in numbers.items() if sorted(values) == list(range(len(rows)))]
    indices = [column for column in counting if column in called_index] or counting
    if len({tuple(numbers[column]) for column in indices}) > 1:
        columns = some([_cell(header, column) or str(column + 1) for column in indices])
        raise UserError(
            f"data.classes: the columns {columns} of {path.name} each number the classes, in other orders. Keep one."
        )
    from_one = any(sorted(values) == list(range(1, len(rows) + 1)) for values in numbers.values())
    if not indices and (called_index or from_one or (numbers and not header)):
        raise UserError(
            f"data.classes: the numbers in {path.name} are not 0 to {len(rows) - 1}, once each. Number the classes as "
            "the model's outputs are, from 0; or, if those numbers are no index, remove them."
        )
    dropped = set(numbers) if has_names else set(indices[:1])
    order = numbers[indices[0]] if indices else range(len(rows))
    return [
        [cell for at, cell in enumerate(row) if at not in dropped] for _, row in sorted(zip(order, rows, strict=True))
    ]
