"""Turning a job's stored settings back into a command that runs it."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

from pipeline.core.settings.values import DEFAULTS, changed_values, values_in_effect, written


def command_for(settings: Mapping[str, Any]) -> str:
    """Return a command line for the shell that runs a job with these settings."""
    words = ["python", "-m", "pipeline"]
    if settings["config_folder"]:
        words += ["--config-dir", settings["config_folder"]]
    for name, value in changed_values(values_in_effect(settings)).items():
        prefix = "" if name in DEFAULTS else "++"
        words.append(f"{prefix}{name}={_for_hydra(value)}")
    return shlex.join(words)


def _for_hydra(value: Any) -> str:
    """Return a value as Hydra's override grammar needs it, with quotes around any text that is not a plain word."""
    if isinstance(value, list):
        return f"[{','.join(map(_for_hydra, value))}]"
    if isinstance(value, str) and not re.fullmatch(r"[A-Za-z/.][A-Za-z0-9_./:+-]*", value):
        escaped = value.replace('"', '\\"')
        return f'"{escaped}"'
    return written(value)
