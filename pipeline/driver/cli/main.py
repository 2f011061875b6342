"""Choose the command, and turn what goes wrong into one message and an exit code."""

import os
import signal
import sys
from importlib import import_module
from pathlib import Path
from types import FrameType

from pipeline.core.errors import UserError, did_you_mean
from pipeline.core.printable import printable
from pipeline.core.redaction import redact, remember_arguments
from pipeline.driver.cli import exit_codes
from pipeline.driver.processes.child import Crash

COMMANDS = ("optimize", "ui", "report", "compare", "recommend", "export", "sync", "doctor", "cache")


def main(arguments: list[str]) -> int:
    """Run a command line and return its exit code. Errors that users can mend leave no traceback."""
    signals_received = [signal.SIGINT.value]

    def interrupt(number: int, frame: FrameType | None) -> None:
        signals_received.append(number)
        raise KeyboardInterrupt

    # SIGINT needs a handler too, because a script's background job starts with it ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt)
    # A character that the terminal cannot encode must not keep a table from being printed.
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    remember_arguments(arguments)
    try:
        return _dispatch(arguments)
    except UserError as error:
        print(f"Error: {printable(redact(str(error)))}", file=sys.stderr)
        return exit_codes.FAILED if isinstance(error, Crash) else exit_codes.WRONG_USAGE
    except KeyboardInterrupt:
        return exit_codes.BY_SIGNAL + signals_received[-1]
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return exit_codes.FAILED
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        print(
            printable(f"Error: {where}{error.strerror or error}. Check the path, its permissions and the free space."),
            file=sys.stderr,
        )
        return exit_codes.FAILED


def _dispatch(arguments: list[str]) -> int:
    """Run the command that the first argument names, or else a job or sweep, and return its exit code."""
    for text in (*arguments, str(Path.cwd())):
        if any("\ud800" <= char <= "\udfff" for char in text):
            raise UserError(f"{text} has bytes that are not UTF-8, which results cannot hold. Rename it.")
    first = arguments[0] if arguments else "-"
    if first in COMMANDS:
        return import_module(f"pipeline.driver.cli.{first}").main(arguments[1:])
    if first.isalpha():
        hint = did_you_mean(first, COMMANDS) or f" Use key=value, or one of {', '.join(COMMANDS)}."
        raise UserError(f"There is no command {first}.{hint}")
    return import_module("pipeline.driver.cli.sweep").main(arguments)
