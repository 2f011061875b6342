"""Errors that are meant for users, and helpers that word their messages."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from difflib import get_close_matches
from importlib import import_module, metadata
from importlib.util import find_spec
from types import ModuleType

_SOURCE_PLACE = re.compile(r"(Exception from|Check .* failed at) src/")
# OpenVINO names the operators that it cannot convert at the end of a long report.
_OPERATORS_AT_FAULT = re.compile(r"(?:No conversion rule found for operations|Conversion is failed for): .+")
_OUT_OF_MEMORY = re.compile(
    r"OutOfMemory|out of memory|can't allocate memory|Failed to allocate|bad_alloc|_ALLOC(ATION)?_FAILED"
    r"|cudaErrorMemoryAllocation"
)


class UserError(Exception):
    """Something the user can put right. The message names the cause and the fix."""


class Unsupported(UserError):
    """A combination that this machine or model cannot run. The job is skipped, not failed."""


class NotInstalled(Unsupported):
    """An optional dependency is missing."""


class WrongAnswers(UserError):
    """A conversion does not give the answers of the model that it came from."""


class ModelFault(UserError):
    """The user's model fails in plain PyTorch. Its own jobs fail, and the sweep goes on."""


def did_you_mean(wrong: str, options: Iterable[str]) -> str:
    """Return a sentence, with a leading space, that offers the nearest options, or an empty string if none is near."""
    by_lower_case = {option.lower(): option for option in options}
    if wrong.lower() in by_lower_case:
        return f" Did you mean {by_lower_case[wrong.lower()]}?"
    near = get_close_matches(wrong.lower(), by_lower_case, n=3, cutoff=0.7)
    return f" Did you mean {' or '.join(by_lower_case[name] for name in near)}?" if near else ""


def some(names: Sequence[str]) -> str:
    """Return the first three names as text, followed by how many more there are."""
    text = ", ".join(names[:3])
    if len(names) > 3:
        text += f" and {len(names) - 3} more"
    return text


def one_line(error: BaseException) -> str:
    """Return a description of the exception that is short enough to fit into a sentence."""
    if isinstance(error, UserError):
        return str(error)
    # OpenVINO begins with the places in its source that the error passed through.
    lines = [line for line in str(error).splitlines() if line.strip() and not _SOURCE_PLACE.match(line)]
    if operators := _OPERATORS_AT_FAULT.findall(str(error)):
        lines = operators
    elif len(lines) > 1 and lines[0].endswith(":"):
        # The first line only introduces the cause, which is on the next line.
        lines = [f"{lines[0]} {lines[1].strip()}"]
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__


def import_extra(module: str, extra: str) -> ModuleType:
    """Import and return an optional dependency. If it is missing, raise NotInstalled with how to install it."""
    if find_spec(module) is None:
        raise NotInstalled(f"{module} is not installed. {how_to_install(extra)}")
    return import_module(module)


def how_to_install(extra: str) -> str:
    """Return a sentence with the pip command that installs an extra.

    This package is not on PyPI, so the command for use outside a clone names the extra's packages.
    """
    requirements = []
    with suppress(metadata.PackageNotFoundError):
        requirements = metadata.requires("inference-pipeline") or []
    packages = [f'"{line.partition(";")[0]}"' for line in requirements if re.search(f"extra == .{extra}.$", line)]
    in_a_clone = f'In a clone of this project, run: pip install ".[{extra}]"'
    return f"{in_a_clone}; anywhere else: pip install {' '.join(packages)}" if packages else in_a_clone


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether the error means that memory ran out, in the words of Python, torch, CUDA or an engine."""
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(f"{type(error).__name__} {error}"))
