"""The names in the tables of docs/reference.md."""

import re
from pathlib import Path

REFERENCE = (Path(__file__).parents[2] / "docs/reference.md").read_text()
_TABLE = re.compile(r"^\| ([^|]+) \|.*\n\| ---.*\n((?:\|.*\n)+)", re.MULTILINE)


def documented_names():
    """For each table, such as `result.json: field`, the names in its first column."""
    names = {}
    for section in REFERENCE.split("\n## ")[1:]:
        for heading, rows in _TABLE.findall(section):
            first_column = "".join(row.split("|")[1] for row in rows.splitlines())
            if found := re.findall(r"`([^` ]+)`", first_column):
                names[f"{section.splitlines()[0]}: {heading}"] = found
    return names
