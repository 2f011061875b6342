"""Running one call in a process of its own, while the driver sleeps."""

import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import forkserver, resource_tracker
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from pipeline.core import temporarily
from pipeline.core.progress import Step
from pipeline.driver.processes.child import Crash, OutOfMemory, Raised, Returned, TimedOut, serve

_CAN_FORK = "forkserver" in multiprocessing.get_all_start_methods()


@contextmanager
def fork_server(with_transformers: bool = False) -> Iterator[None]:
    """Start importing torch in the background, once for all workers."""
    server: Any = forkserver._forkserver
    is_running = server._forkserver_pid is not None
    if not _CAN_FORK or is_running:
        yield
        return
    forkserver.set_forkserver_preload(
        ["pipeline.worker.preload_hf" if with_transformers else "pipeline.worker.preload"]
    )
    # An ignored signal is inherited, so Ctrl-C during its imports prints no traceback.
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        # Workers are killed, not asked to leave, so the tracker tidies up after them, and need not say so.
        with temporarily.environment_variable("PYTHONWARNINGS", "ignore"):
            resource_tracker.ensure_running()
        forkserver.ensure_running()
    finally:
        signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        # Left alone, it would first finish its imports, and then take a second to unload them.
        with suppress(ProcessLookupError):
            os.kill(server._forkserver_pid, signal.SIGKILL)
        with suppress(OSError):
            server._stop()


def call_in_worker(
    target: str,
    *args: Any,
    log: Path,
    on_message: Callable[[Any], None] = lambda message: None,
    timeout_seconds: float | None = None,
    fresh: bool = False,
) -> Any:
    """Call `module:function`. Raises its UserError, or Crash. `fresh` starts a new interpreter."""
    context: Any = multiprocessing.get_context("forkserver" if _CAN_FORK and not fresh else "spawn")
    messages, child_messages = context.Pipe(duplex=False)
    child_lifeline, lifeline = context.Pipe(duplex=False)
    process = context.Process(target=serve, args=(target, args, log, child_messages, child_lifeline))
    with messages, lifeline:
        with child_messages, child_lifeline:
            process.start()
        try:
            return _await_outcome(process, messages, on_message, timeout_seconds)
        finally:
            _end(process)


def _await_outcome(
    process: Any, messages: Any, on_message: Callable[[Any], None], timeout_seconds: float | None
) -> Any:
    left, waiting = timeout_seconds, False
    while True:
        start = time.monotonic()
        if not wait([messages, process.sentinel], None if waiting or left is None else max(left, 0)):
            raise TimedOut(f"It was stopped after {timeout_seconds:g} s. If it needs longer, raise timeout_seconds.")
        if left is not None and not waiting:
            left -= time.monotonic() - start
        try:
            message = messages.recv() if messages.poll() else None
        except (EOFError, OSError):
            message = None
        if message is None:
            process.join(timeout=5)
            raise _death(process.exitcode)
        if isinstance(message, Returned):
            return message.value
        if isinstance(message, Raised):
            raise message.error
        waiting = isinstance(message, Step) and message.waiting
        on_message(message)


def _death(exit_code: int | None) -> Crash:
    if exit_code is None or exit_code >= 0:
        return Crash(f"Its process ended with exit code {exit_code} before it had a result.")
    name = signal.Signals(-exit_code).name
    if name == "SIGKILL":
        return OutOfMemory("It was killed (SIGKILL), most likely for lack of memory. Lower batch_size or input_shape.")
    return Crash(f"It died of {name} ({signal.strsignal(-exit_code)}).")


def _end(process: Any) -> None:
    """The worker, and whatever it started."""
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.join()
