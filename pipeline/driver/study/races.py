"""A race as the driver sees it: an entrant that cannot be built is left out, and the others run."""

import math
import os
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.core.errors import UserError
from pipeline.core.printable import printable
from pipeline.core.progress import Step
from pipeline.core.redaction import redact
from pipeline.core.results.race import Building, Entrant, Race
from pipeline.core.results.result import Result, Timing
from pipeline.driver.processes.child import TimedOut
from pipeline.driver.processes.workers import call_in_worker
from pipeline.driver.search.budget import OUT_OF_TIME


@dataclass(frozen=True, kw_only=True)
class RacePlan:
    """The results that are to be raced together."""

    results: Sequence[Result]
    min_calls: int = 0
    confirms: bool = False  # as in Race
    min_entrants: int = 1  # with fewer left, it is not worth running
    timeout_seconds: float | None = None
    seconds: float = math.inf  # all that a search can spare for it


def run_race(plan: RacePlan, on_step: Callable[[Step], None], fresh: bool = False) -> Race:
    """Run the race in a worker. Raises UserError for a fault that is no one entrant's, such as other hardware."""
    reasons: dict[str, str] = {}
    timings: dict[str, Timing] = {}
    building: str | None = None
    deadline = time.monotonic() + plan.seconds

    def on_message(message: Step | Building) -> None:
        nonlocal building
        if isinstance(message, Building):
            building = message.result_id
        else:
            on_step(message)

    while not timings and len(running := [r for r in plan.results if r.id not in reasons]) >= plan.min_entrants:
        building, left = None, deadline - time.monotonic()
        is_hurried = left < (plan.timeout_seconds or math.inf)
        try:
            measured = call_in_worker(
                "pipeline.worker.race:time_together",
                *(running, plan.min_calls),
                log=Path(os.devnull),
                on_message=on_message,
                timeout_seconds=left if is_hurried else plan.timeout_seconds,
                fresh=fresh,
            )
            timings = {result.id: timing for result, timing in zip(running, measured, strict=True)}
        except UserError as error:
            if is_hurried and isinstance(error, TimedOut):
                raise UserError(OUT_OF_TIME) from None
            if building is None:
                raise
            reasons[building] = printable(redact(str(error)))
    return _race(plan, timings, reasons)


def race_or_reason(plan: RacePlan, on_step: Callable[[Step], None], fresh: bool = False) -> Race:
    """A race that could not run is recorded too, so that the report can say why."""
    try:
        return run_race(plan, on_step, fresh)
    except UserError as error:
        return called_off(plan, redact(str(error)))


def called_off(plan: RacePlan, reason: str) -> Race:
    """A race that did not run, with this reason for each entrant."""
    return _race(plan, {}, {result.id: reason for result in plan.results})


def _race(plan: RacePlan, timings: dict[str, Timing], reasons: dict[str, str]) -> Race:
    entrants = [
        Entrant(result_id=r.id, name=r.name, timing=timings.get(r.id), reason=reasons.get(r.id)) for r in plan.results
    ]
    return Race(id=uuid.uuid4().hex[:12], ended_at=time.time(), entrants=entrants, confirms=plan.confirms)
