"""How work in a worker tells the driver where it is. Nothing is reported while calls are timed."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Step:
    """What a worker is doing, and how far along it is if that is known."""

    label: str
    done: float = 0
    total: float | None = None
    # The worker is waiting for another job, and that time does not count towards the time-out.
    waiting: bool = False


_listeners: list[Callable[[object], None]] = []


def listen(listener: Callable[[object], None]) -> None:
    """Register a listener, which is called with every later message."""
    _listeners.append(listener)


def send(message: object) -> None:
    """Pass a message to the listeners, of which there may be none."""
    for listener in _listeners:
        listener(message)


def report(label: str, done: float = 0, total: float | None = None) -> None:
    """Tell the listeners what the worker is doing, and how far along it is."""
    send(Step(label, done, total))
