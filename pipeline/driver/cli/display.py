"""The terminal: tables on standard output, progress and warnings on standard error."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.segment import Segment
from rich.text import Text

from pipeline.core.files import relative
from pipeline.core.printable import printable
from pipeline.core.progress import Step
from pipeline.core.redaction import redact
from pipeline.core.results.formatting import number
from pipeline.core.results.result import Result

# Without a terminal, long work gets a line this often.
LOG_EVERY_S = 15
T = TypeVar("T")


class _Console(Console):
    """A console that lets only its own styles reach the terminal as escape codes, whatever text it is given."""

    def render(self, *args: Any, **options: Any) -> Iterator[Segment]:
        for segment in super().render(*args, **options):
            yield segment if segment.control else Segment(printable(segment.text), segment.style)


out = _Console(highlight=False, markup=False, emoji=False)
err = _Console(highlight=False, markup=False, emoji=False, stderr=True, soft_wrap=True)


def warn(message: str) -> None:
    """Print a warning to standard error, with credentials hidden."""
    err.print(Text("Warning: ", style="yellow") + Text(redact(message)))


class Display:
    """The progress of the work, as a bar on a terminal and as occasional lines elsewhere.

    It draws only when it is told of a step, because a thread that animated it would disturb the timing.
    """

    def __init__(self) -> None:
        self._bar: Progress | None = None
        self._title = ""
        self._logged_at = time.monotonic()

    def started(self, title: str) -> None:
        """Show that the work of this title has started."""
        self._title = title
        self._logged_at = time.monotonic()
        self.step(Step("starting"))

    def message(self, message: object) -> None:
        """Show a worker's message if it is a step, and ignore any other."""
        if isinstance(message, Step):
            self.step(message)

    def step(self, step: Step) -> None:
        """Show the step in the bar. Print it as a line if it is a wait, or now and then if there is no terminal."""
        text = f"{self._title}: {step.label}" if self._title else step.label
        if step.waiting or not err.is_terminal:
            if step.waiting or time.monotonic() - self._logged_at > LOG_EVERY_S:
                err.print(text + (f" {step.done / step.total:.0%}" if step.total else ""))
                self._logged_at = time.monotonic()
            return
        if self._bar is None:
            columns = (
                TextColumn("{task.description}", markup=False),
                BarColumn(20),
                TextColumn("{task.fields[share]}"),
            )
            self._bar = Progress(*columns, console=err, auto_refresh=False, transient=True, redirect_stdout=False)
            self._bar.add_task("", share="")
            self._bar.start()
        share = f"{step.done / step.total:.0%}" if step.total else ""
        task = self._bar.task_ids[0]
        self._bar.update(
            task,
            description=printable(text)[-max(err.width - 26, 20) :],
            completed=step.done,
            total=step.total or 1,
            share=share,
            refresh=True,
        )

    def ended(self, title: str, result: Result, folder: Path | None) -> None:
        """Replace the bar by a line that says how the job ended and how long it took."""
        self.clear()
        if result.outcome == "done":
            words = f"{number(result.final.latency_ms.estimate)} ms per batch"
            if p99 := result.figures.get("server.latency_p99_ms"):
                words = f"p99 {number(p99)} ms at {number(result.figures['server.rate'])}/s"
            if result.was_too_busy:
                words += ", but the machine was too busy for that to count"
        elif result.outcome == "failed" and folder:
            words = f"failed, see {relative(folder / 'job.log')}"
        else:
            words = result.outcome
        name = Text(title)
        outcome = f": {words} ({result.ended_at - result.started_at:.0f} s)"
        if err.is_terminal and result.outcome != "failed":
            name.truncate(max(err.width - len(outcome), 20), overflow="ellipsis")
        err.print(name + Text(outcome))
        self._title = ""

    def track(self, label: str, items: Sequence[T]) -> Iterator[T]:
        """Yield the items, and show in a bar how many have been taken."""
        try:
            for done, item in enumerate(items):
                self.step(Step(label, done, len(items)))
                yield item
        finally:
            self.clear()

    def say(self, message: str) -> None:
        """Remove the bar, and print the message to standard error."""
        self.clear()
        err.print(message)

    def warn(self, message: str) -> None:
        """Remove the bar, and print a warning."""
        self.clear()
        warn(message)

    def clear(self) -> None:
        """Remove the bar, if there is one."""
        if self._bar:
            self._bar.stop()
            self._bar = None
