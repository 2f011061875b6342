"""Running the product's own command in a folder, and reading what it measured."""

import subprocess
import sys
from pathlib import Path

from pipeline import Result, read_result


def command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "pipeline", *map(str, arguments)]


def sweep(folder: Path | str, *arguments: object) -> list[Result]:
    """The results of one untracked sweep, in its order."""
    before = set(Path(folder).glob("multirun/*/*/result.json"))
    subprocess.run(command("-m", "tracking.enabled=false", *arguments), cwd=folder, check=True, stdout=sys.stderr)
    new = set(Path(folder).glob("multirun/*/*/result.json")) - before
    return sorted(map(read_result, new), key=lambda result: result.index)
