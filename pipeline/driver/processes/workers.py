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

# On macOS, a process that is forked after torch was imported can abort in the system's libraries.
_CAN_FORK = sys.platform != "darwin" and "forkserver" in multiprocessing.get_all_start_methods()


@contextmanager
def fork_server(with_transformers: bool = False, with_onnx: bool = False) -> Iterator[None]:
    """Start importing torch in the background, and these libraries if asked, once for all workers."""
    server: Any = forkserver._forkserver
    is_running = server._forkserver_pid is not None
    if not _CAN_FORK or is_running:
        yield
        return
    wanted = {"preload": True, "preload_hf": with_transformers, "preload_onnx": with_onnx}
    forkserver.set_forkserver_preload([f"pipeline.worker.{name}" for name, is_wanted in wanted.items() if is_wanted])
    # An ignored signal is inherited, so Ctrl-C during the server's imports prints no traceback.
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
        # Left alone, the server would first finish its imports, and then take a second to unload them.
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
    """Call `module:function` in a worker process, and return its value.

    Raises the call's UserError, or Crash. With `fresh`, the worker is a new interpreter and not a fork of the server.
    """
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
            _kill_worker(process)


def _await_outcome(
    process: Any, messages: Any, on_message: Callable[[Any], None], timeout_seconds: float | None
) -> Any:
    """Return the worker's value or raise its error, passing every earlier message to `on_message`.

    Time in which the worker says that it waits for another job does not count towards the time-out.
    """
    seconds_left = timeout_seconds
    is_waiting = False
    while True:
        start = time.monotonic()
        timeout = None if is_waiting or seconds_left is None else max(seconds_left, 0)
        if not wait([messages, process.sentinel], timeout):
            raise TimedOut(f"It was stopped after {timeout_seconds:g} s. If it needs longer, raise timeout_seconds.")
        if seconds_left is not None and not is_waiting:
            seconds_left -= time.monotonic() - start
        try:
            message = messages.recv() if messages.poll() else None
        except (EOFError, OSError):
            message = None
        if message is None:
            process.join(timeout=5)
            raise _crash_for_exit_code(process.exitcode)
        if isinstance(message, Returned):
            return message.value
        if isinstance(message, Raised):
            raise message.error
        is_waiting = isinstance(message, Step) and message.waiting
        on_message(message)


def _crash_for_exit_code(exit_code: int | None) -> Crash:
    """Return the error for a worker that ended without an outcome. A negative exit code stands for a signal."""
    if exit_code is None or exit_code >= 0:
        return Crash(f"Its process ended with exit code {exit_code} before it had a result.")
    # Real-time signals have numbers but no names.
    name = {number.value: number.name for number in signal.Signals}.get(-exit_code, f"signal {-exit_code}")
    if name == "SIGKILL":
        return OutOfMemory("It was killed (SIGKILL), most likely for lack of memory. Lower batch_size or input_shape.")
    return Crash(f"It died of {name} ({signal.strsignal(-exit_code)}).")


def _kill_worker(process: Any) -> None:
    """Kill the worker and whatever it started, and wait until the worker has ended."""
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.join()
