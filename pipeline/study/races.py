"""A race as the driver sees it: an entrant that cannot be built is left out, and the others run."""

import math
import os
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import UserError
from pipeline.printable import printable
from pipeline.processes.child import TimedOut
from pipeline.processes.workers import call_in_worker
from pipeline.progress import Step
from pipeline.redaction import redact
from pipeline.results.race import Building, Entrant, Race
from pipeline.results.result import Result, Timing
from pipeline.search.budget import OUT_OF_TIME


@dataclass(frozen=True, kw_only=True)
class Heat:
    """The results that are to be raced together."""

    results: Sequence[Result]
    min_calls: int = 0
    confirms: bool = False  # as in Race
    min_entrants: int = 1  # with fewer left, it is not worth running
    timeout_seconds: float | None = None
    seconds: float = math.inf  # all that a search can spare for it


def run_race(heat: Heat, on_step: Callable[[Step], None], fresh: bool = False) -> Race:
    """Run the race in a worker. Raises UserError for a fault that is no one entrant's, such as other hardware."""
    reasons: dict[str, str] = {}
    timings: dict[str, Timing] = {}
    building: str | None = None
    deadline = time.monotonic() + heat.seconds

    def on_message(message: Step | Building) -> None:
        nonlocal building
        if isinstance(message, Building):
            building = message.result_id
        else:
            on_step(message)

    while not timings and len(running := [r for r in heat.results if r.id not in reasons]) >= heat.min_entrants:
        building, left = None, deadline - time.monotonic()
        is_hurried = left < (heat.timeout_seconds or math.inf)
        try:
            measured = call_in_worker(
                "pipeline.worker.race:time_together",
                *(running, heat.min_calls),
                log=Path(os.devnull),
                on_message=on_message,
                timeout_seconds=left if is_hurried else heat.timeout_seconds,
                fresh=fresh,
            )
            timings = {result.id: timing for result, timing in zip(running, measured, strict=True)}
        except UserError as error:
            if is_hurried and isinstance(error, TimedOut):
                raise UserError(OUT_OF_TIME) from None
            if building is None:
                raise
            reasons[building] = printable(redact(str(error)))
    return _race(heat, timings, reasons)


def race_or_reason(heat: Heat, on_step: Callable[[Step], None], fresh: bool = False) -> Race:
    """A race that could not run is recorded too, so that the report can say why."""
    try:
        return run_race(heat, on_step, fresh)
    except UserError as error:
        return called_off(heat, redact(str(error)))


def called_off(heat: Heat, reason: str) -> Race:
    """A race that did not run, with this reason for each entrant."""
    return _race(heat, {}, {result.id: reason for result in heat.results})


def _race(heat: Heat, timings: dict[str, Timing], reasons: dict[str, str]) -> Race:
    entrants = [
        Entrant(result_id=r.id, name=r.name, timing=timings.get(r.id), reason=reasons.get(r.id)) for r in heat.results
    ]
    return Race(id=uuid.uuid4().hex[:12], ended_at=time.time(), entrants=entrants, confirms=heat.confirms)
