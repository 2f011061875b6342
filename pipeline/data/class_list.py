"""Reading `data.classes`: the names of a model's outputs, as text, a table, JSON or YAML."""

import csv
import re
from pathlib import Path
from typing import Any

import yaml

from pipeline.core.errors import UserError, one_line, some
from pipeline.core.text_files import read_json, read_text

Rows = list[list[str]]
# Configs and dataset descriptions keep their classes under these keys. The most reliable key comes first.
_CLASS_LIST_KEYS = (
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
_NAME_HEADERS = re.compile(
    r"(.*[ _])?(class(es)?|names?|labels?|categor(y|ies)|species|breeds?|types?|titles?|tags?|synsets?|wnids?)"
)
_FIX = "List every class, one a line, in the order of the outputs."


def read_class_list(path: Path, outputs: int, if_not_unicode: str | None = None) -> Rows:
    """Return the names that each output goes by. Raise UserError if the file could be read in two orders.

    With `outputs` of 0, the file tells how many there are.
    """
    try:
        if path.suffix.lower() in (".json", ".yaml", ".yml"):
            rows = _nested_rows(_read_json_or_yaml(path, if_not_unicode), path)
        else:
            rows = _text_rows(read_text(path, if_not_unicode))
    except OSError as error:
        raise UserError(f"data.classes: {path} cannot be read: {error.strerror}. Check the path.") from None
    except (csv.Error, yaml.YAMLError, RecursionError) as error:
        raise UserError(f"data.classes: {path.name} cannot be read ({one_line(error)}). {_FIX}") from None
    if not outputs:
        has_header = bool(rows) and any(_NAME_HEADERS.fullmatch(cell.casefold()) for cell in rows[0])
        outputs = max(len(rows) - has_header, 1)
    header, rows = _split_header(rows, outputs, path)
    if len(rows) != outputs:
        raise UserError(
            f"data.classes: {path.name} names {len(rows)} classes and the model has {outputs} outputs. {_FIX}"
        )
    # "n01440764 tench, Tinca tinca" goes by its id, by each name, and by all of that together.
    names_by_output: Rows = []
    for row in _in_output_order(rows, header, path):
        names = [cell for cell in row if cell]
        if names:
            names = [*names, ", ".join(names), *_split_wordnet_id(names[0])]
        names_by_output.append(list(dict.fromkeys(names)))
    return names_by_output


def _split_wordnet_id(name: str) -> tuple[str, ...]:
    """Return the WordNet id that a name begins with and the rest of it, or nothing if it has no id."""
    match = re.fullmatch(r"(n\d{8})\s+(.+)", name)
    return match.groups() if match else ()


def _text_rows(text: str) -> Rows:
    """Return the rows of a text file, which is a plain list, a numbered list or a delimited table."""
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith(("#", "sep="))]
    numbered = [_NUMBERED_LINE.fullmatch(line.strip().strip("{}")) for line in lines]
    delimiter = max(",;\t|", key=lambda mark: sum(mark in line for line in lines))
    is_table = all(re.match(rf"\s*[\d.]+\s*{re.escape(delimiter)}", line) for line in lines)
    numbers = sorted(int(match[1]) for match in numbered if match)
    # Names can begin with a number too, but then those do not count up.
    counts_up = numbers in (list(range(len(lines))), list(range(1, len(lines) + 1)))
    if all(numbered) and not is_table and numbers and counts_up:
        return [[match[1], *map(str.strip, match[2].split(","))] for match in numbered if match]
    rows = ([cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    return [row for row in rows if any(row)]


def _read_json_or_yaml(path: Path, if_not_unicode: str | None) -> Any:
    if path.suffix.lower() == ".json":
        return read_json(path, if_not_unicode)
    # Every YAML value is read as text, since YAML would make booleans of classes called yes and no.
    return yaml.load(read_text(path, if_not_unicode), yaml.BaseLoader)


def _nested_rows(content: Any, path: Path) -> Rows:
    """Return a row for each class in parsed JSON or YAML. A list of records also gets a header row."""
    if isinstance(content, dict):
        lists = {str(key).lower(): value for key, value in content.items() if isinstance(value, list | dict)}
        content = next((lists[key] for key in _CLASS_LIST_KEYS if key in lists), content)
    if isinstance(content, dict) and len(content) == 1:
        (only_value,) = content.values()
        if isinstance(only_value, list | dict):
            content = only_value
    if isinstance(content, dict):
        return [[str(key), *_cells(value)] for key, value in content.items()]
    if not isinstance(content, list):
        raise UserError(f"data.classes: {path.name} holds no list of classes. {_FIX}")
    if content and all(isinstance(record, dict) for record in content):
        keys = list(content[0])
        header = [str(key) for key in keys]
        body = [_cells([record.get(key) for key in keys]) for record in content]
        return [header, *body]
    return [_cells(item) for item in content]


def _cells(value: Any) -> list[str]:
    """Return a value, or the items of a list or dict, as a row of text. Null and nested items become blanks."""
    if isinstance(value, dict):
        values = list(value.values())
    elif isinstance(value, list):
        values = value
    else:
        values = [value]
    return ["" if cell is None or isinstance(cell, list | dict) else str(cell) for cell in values]


def _split_header(rows: Rows, outputs: int, path: Path) -> tuple[list[str], Rows]:
    """Return the header, which is empty if there is none, and the rows of the classes.

    One row too many is a header. Raise UserError if it could as well be a class that the model lacks.
    """
    if len(rows) <= outputs:
        return [], rows
    header, body = rows[-outputs - 1], rows[-outputs:]
    heads_a_number_column = any(
        cell and not _NUMBER.fullmatch(cell) and all(_NUMBER.fullmatch(_cell(row, column)) for row in body)
        for column, cell in enumerate(header)
    )
    has_title = len(rows) > outputs + 1
    if heads_a_number_column and all(sum(map(bool, row)) == 1 for row in rows[: -outputs - 1]):
        return header, body
    if not has_title and any(_NAME_HEADERS.fullmatch(cell.casefold()) for cell in header):
        return header, body
    if not has_title:
        raise UserError(
            f"data.classes: {path.name} names {len(rows)} classes and the model has {outputs} outputs. "
            f"If its first line ({', '.join(header)}) is a header, remove it or call it name. Else: {_FIX}"
        )
    return [], rows


def _cell(row: list[str], column: int) -> str:
    """Return a row's text in this column, or a blank if the row is too short."""
    return row[column] if column < len(row) else ""


def _in_output_order(rows: Rows, header: list[str], path: Path) -> Rows:
    """Return the rows sorted by their index column, if they have one, and without the columns of numbers."""
    width = max(map(len, rows))
    numbers = {
        column: [int(float(row[column])) for row in rows]
        for column in range(width)
        if all(_NUMBER.fullmatch(_cell(row, column)) for row in rows)
    }
    has_names = any(_cell(row, column) for row in rows for column in range(width) if column not in numbers)
    if not has_names and len(numbers) == 1:  # The names themselves are numbers.
        return rows
    called_index = [column for column in numbers if _INDEX_HEADERS.fullmatch(_cell(header, column).casefold())]
    counting = [column for column, values in numbers.items() if sorted(values) == list(range(len(rows)))]
    index_columns = [column for column in counting if column in called_index] or counting
    if len({tuple(numbers[column]) for column in index_columns}) > 1:
        columns = some([_cell(header, column) or str(column + 1) for column in index_columns])
        raise UserError(
            f"data.classes: the columns {columns} of {path.name} each number the classes, in other orders. Keep one."
        )
    counts_from_one = any(sorted(values) == list(range(1, len(rows) + 1)) for values in numbers.values())
    if not index_columns and (called_index or counts_from_one or (numbers and not header)):
        raise UserError(
            f"data.classes: the numbers in {path.name} are not 0 to {len(rows) - 1}, once each. Number the classes as "
            "the model's outputs are, from 0; or, if those numbers are no index, remove them."
        )
    dropped = set(numbers) if has_names else set(index_columns[:1])
    order = numbers[index_columns[0]] if index_columns else range(len(rows))
    sorted_rows = [row for _, row in sorted(zip(order, rows, strict=True))]
    return [[cell for column, cell in enumerate(row) if column not in dropped] for row in sorted_rows]
