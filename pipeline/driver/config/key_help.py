"""The keys in words: the text of `--help`, and the table in docs/reference.md. As a script it writes that table."""

import re
import sys
import textwrap
from dataclasses import fields
from pathlib import Path

from pipeline.core import entry_points
from pipeline.core.settings.groups import ModelKeys, PlacingKeys, PruningKeys, RuntimeKeys
from pipeline.core.settings.keys import Key
from pipeline.core.settings.scenarios import ScenarioKeys
from pipeline.core.settings.schema import USER_KEYS
from pipeline.core.settings.values import written

_USAGE = """\
Find the batch size, pruning, precision and runtime to ship a PyTorch model with.

  python -m pipeline [key=value ...]                    one job
  python -m pipeline -m batch_size=1,8,32 prune=0,0.6   a sweep
  python -m pipeline COMMAND --help                     a command:
      {commands}
"""
_FOOTER = """\
--config FILE reads keys from a YAML file. --cfg job shows the settings that a command line gives.
--version shows the version, and --hydra-help lists Hydra's other flags."""
_GROUPS = (ModelKeys, PlacingKeys, PruningKeys, RuntimeKeys, ScenarioKeys)
_SECTIONS = {
    "data": "Data and accuracy",
    "baseline": "A gate against another version",
    "measure": "Measuring",
    "tracking": "MLflow",
    "stages": "Stages",
    "stage": "Stages",
}
_NAME_WIDTH = 28
_TABLE_HEAD = "| key | default | meaning |\n| --- | --- | --- |\n"


def help_text(commands: tuple[str, ...], width: int) -> str:
    """Return what `--help` prints: the ways to run it, and each key with its default and its meaning."""
    blocks = [_USAGE.format(commands=", ".join(commands)), "The keys follow, each with its default.\n"]
    for heading, keys in _by_heading().items():
        blocks.append("\n".join([heading, *(_help_lines(key, width) for key in keys), ""]))
    return "\n".join([*blocks, _FOOTER])


def with_current_table(reference: str) -> str:
    """Return the text of docs/reference.md with its table of keys written anew."""
    keys = [key for keys in _by_heading().values() for key in keys]
    rows = "".join(f"| `{key.name}` | `{written(key.default)}` | {_meaning(key)} |\n" for key in keys)
    return re.sub(rf"{re.escape(_TABLE_HEAD)}(\|.*\n)*", lambda _: _TABLE_HEAD + rows, reference)


def _by_heading() -> dict[str, list[Key]]:
    """Return the keys that users can set, grouped under the headings of `--help`."""
    headings = {one.name: str(group.__doc__).removesuffix(".") for group in _GROUPS for one in fields(group)}
    found: dict[str, list[Key]] = {}
    for key in USER_KEYS.values():
        heading = (headings | _SECTIONS).get(key.name.partition(".")[0], "Running a sweep")
        found.setdefault(heading, []).append(key)
    return found


def _meaning(key: Key) -> str:
    """Return the key's help in Markdown, with the values that it takes and the condition under which it applies."""
    sentences = [key.help]
    if key.name in entry_points.GROUPS:
        names = [registered.entry_point.name for registered in entry_points.built_in(key.name)]
        sentences.append(f"It takes {', '.join(f'`{name}`' for name in names)}, or a plug-in's name.")
    elif key.choices:
        *others, last = (f"`{choice}`" for choice in key.choices)
        sentences.append(f"It takes {', '.join(others)} or {last}.")
    if key.needs and not key.needs.any_but_default:
        values = " or ".join(f"`{written(value)}`" for value in key.needs.values)
        sentences.append(f"It applies where `{key.needs.key}` is {values}.")
    return " ".join(sentences)


def _help_lines(key: Key, width: int) -> str:
    """Return the key's entry in `--help`: its name and default, with its meaning beside or below them."""
    name = f"  {key.name}={written(key.default)}"
    indent = " " * _NAME_WIDTH
    meaning = textwrap.fill(
        _meaning(key).replace("`", ""), width, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
    )
    return name + meaning[len(name) :] if len(name) < _NAME_WIDTH - 1 else f"{name}\n{meaning}"


if __name__ == "__main__":
    page = Path(sys.argv[1])
    page.write_text(with_current_table(page.read_text(encoding="utf-8")), encoding="utf-8")
