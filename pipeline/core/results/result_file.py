"""Writing and reading result.json."""

from pathlib import Path

import msgspec

from pipeline.core.errors import UserError
from pipeline.core.files import write_atomically
from pipeline.core.results.older_formats import migrated
from pipeline.core.results.result import FORMAT_VERSION, Result

RESULT_FILE = "result.json"


def encode_result(result: Result) -> bytes:
    """Return the content of result.json, with the identifying fields first."""
    plain = msgspec.to_builtins(result)
    head = {key: plain[key] for key in ("format_version", "id", "sweep", "name", "outcome", "reason")}
    return msgspec.json.encode(head | plain) + b"\n"


def write_result(result: Result, folder: Path) -> None:
    """Write result.json into the folder, whole or not at all."""
    write_atomically(folder / RESULT_FILE, encode_result(result))


def read_result(path: str | Path) -> Result:
    """Return the result in a `result.json`, or in a job's folder.

    A result of an earlier release is brought up to date. Raise UserError if the file cannot be read, is damaged, or has
    a newer format.
    """
    path = Path(path) / RESULT_FILE if Path(path).is_dir() else Path(path)
    try:
        plain = msgspec.json.decode(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
        version = plain.get("format_version") if isinstance(plain, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise UserError(
                f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}. Upgrade the package."
            )
        result = msgspec.convert(plain, Result)
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise UserError(f"{path} is damaged ({error}). Copy it again, or rerun its job.") from None
    if result.outcome == "done" and not _has_its_timings(result):
        raise UserError(f"{path} is damaged (its timings are missing). Copy it again, or rerun its job.")
    if result.outcome == "done" and not {"model", "prune"} <= set(result.settings):
        raise UserError(f"{path} is damaged (its settings are missing). Copy it again, or rerun its job.")
    return migrated(result)


def _has_its_timings(result: Result) -> bool:
    """Return whether the result has stages, each stage has its timing, and no timing is damaged."""
    has_every_timing = bool(result.stages) and {stage.timing for stage in result.stages} <= set(result.timings)
    return has_every_timing and all(timing.is_whole for timing in result.timings.values())
