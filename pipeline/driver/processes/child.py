"""The first code that a worker runs. It ties the worker's life to the driver's, and then makes one call."""

import errno
import faulthandler
import multiprocessing
import os
import pkgutil
import signal
import sys
import threading
import traceback
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from pipeline.core import progress
from pipeline.core.errors import Unsupported, UserError, WrongAnswers, is_out_of_memory, one_line

_IF_THE_WEIGHTS_ARE_LARGE = "If the weights themselves take most of it, load the model in half precision."


@dataclass(frozen=True)
class Returned:
    """A worker's last message when its call succeeded."""

    value: Any


@dataclass(frozen=True)
class Raised:
    """A worker's last message when its call failed."""

    error: UserError


class Crash(UserError):
    """A worker ended in a way that nobody planned."""


class OutOfMemory(Crash):
    """A worker ran out of memory, or was killed as the kernel kills for that."""


class TimedOut(Crash):
    """A worker was stopped for taking too long."""


def serve(target: str, args: tuple[Any, ...], log: Path, messages: Connection, lifeline: Connection) -> None:
    """Call `module:function` with its output going to `log`, and send progress and the outcome to the driver."""
    _die_with_driver(lifeline)
    progress.listen(messages.send)
    outcome: Returned | Raised
    try:
        with log.open("ab") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        faulthandler.enable()
        outcome = Returned(pkgutil.resolve_name(target)(*args))
    except BaseException as error:
        _flush(traceback.format_exc())
        outcome = Raised(_error_for_driver(error))
    _flush("")
    messages.send(outcome)


def _flush(text: str) -> None:
    """Flush stdout, and then write the text to stderr and flush that too."""
    try:
        sys.stdout.flush()
        print(text, end="", file=sys.stderr, flush=True)
    except OSError:
        # The outcome must reach the driver even if the disk is full.
        pass


def _error_for_driver(error: BaseException) -> UserError:
    """Return the same error in a type that can be unpickled without importing torch or the user's code."""
    if isinstance(error, UserError):
        kind = next(kind for kind in (Unsupported, WrongAnswers, UserError) if isinstance(error, kind))
        return kind(str(error))
    text = one_line(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Crash("The disk is full. Free some space, and run the sweep again with resume=true.")
    if is_out_of_memory(error):
        return OutOfMemory(
            f"It ran out of memory ({text}). Lower batch_size or input_shape. {_IF_THE_WEIGHTS_ARE_LARGE}"
        )
    return Crash(text)


def _die_with_driver(lifeline: Connection) -> None:
    """Arrange for this process to end as soon as the driver does.

    The driver holds the lifeline's other end and never writes to it, so it becomes readable only when the driver dies.
    """
    if sys.platform != "win32":
        # In a session of its own the worker gets no Ctrl-C. The driver does, and can then end this whole group.
        os.setsid()
    if sys.platform == "linux":
        import fcntl

        # The kernel does the killing, so this works when the worker is stuck in C and holds the GIL.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        if lifeline.poll():
            os._exit(1)
    else:
        threading.Thread(target=_exit_when_closed, args=(lifeline,), daemon=True).start()


def _exit_when_closed(lifeline: Connection) -> None:
    multiprocessing.connection.wait([lifeline])
    os._exit(1)
