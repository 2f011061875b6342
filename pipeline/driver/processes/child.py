"""The first code that a worker runs: tie its life to the driver's, then do one call."""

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
        outcome = Raised(_for_the_driver(error))
    _flush("")
    messages.send(outcome)


def _flush(text: str) -> None:
    try:
        sys.stdout.flush()
        print(text, end="", file=sys.stderr, flush=True)
    except OSError:  # a full disk must not cost the outcome
        pass


def _for_the_driver(error: BaseException) -> UserError:
    """The same error in a type that can be unpickled without importing torch or the user's code."""
    if isinstance(error, UserError):
        kind = next(kind for kind in (Unsupported, WrongAnswers, UserError) if isinstance(error, kind))
        return kind(str(error))
    text = one_line(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Crash("The disk is full. Free some space, and run the sweep again with resume=true.")
    if is_out_of_memory(error):
        return OutOfMemory(f"It ran out of memory ({text}). Lower batch_size or input_shape.")
    return Crash(text)


def _die_with_driver(lifeline: Connection) -> None:
    """The driver holds the lifeline's other end and never writes, so it stirs only when the driver dies."""
    if sys.platform != "win32":
        os.setsid()  # Ctrl-C goes to the driver alone, which can then end this whole group
    if sys.platform == "linux":
        import fcntl

        # The kernel does the killing, so this works when the worker is stuck in C and holds the GIL.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        if lifeline.poll():
            os._exit(1)
    else:
        threading.Thread(target=_exit_after, args=(lifeline,), daemon=True).start()


def _exit_after(lifeline: Connection) -> None:
    multiprocessing.connection.wait([lifeline])
    os._exit(1)
