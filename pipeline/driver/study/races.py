"""A race as the driver sees it: a job that cannot be built is left out, and the others run."""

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
    # This is set for a race that checks an answer, as `Race.confirms` is.
    confirms: bool = False
    # With fewer jobs left than this, the race is not worth running.
    min_entrants: int = 1
    timeout_seconds: float | None = None
    # A search can spare no more time than this for the race.
    seconds: float = math.inf


def run_race(plan: RacePlan, on_step: Callable[[Step], None], fresh: bool = False) -> Race:
    """Run the race in a worker. Raises UserError for a fault that is no one job's, such as other hardware."""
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

    while not timings:
        running = [result for result in plan.results if result.id not in reasons]
        if len(running) < plan.min_entrants:
            break
        building = None
        left = deadline - time.monotonic()
        is_hurried = left < (plan.timeout_seconds or math.inf)
        try:
            measured = call_in_worker(
                "pipeline.worker.race:time_together",
                running,
                plan.min_calls,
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
    return _make_race(plan, timings, reasons)


def race_or_reason(plan: RacePlan, on_step: Callable[[Step], None], fresh: bool = False) -> Race:
    """Run the race and return it. One that cannot run comes back called off, so that the report can say why."""
    try:
        return run_race(plan, on_step, fresh)
    except UserError as error:
        return called_off(plan, redact(str(error)))


def called_off(plan: RacePlan, reason: str) -> Race:
    """Return a race that did not run, with this reason for each entrant."""
    return _make_race(plan, {}, {result.id: reason for result in plan.results})


def _make_race(plan: RacePlan, timings: dict[str, Timing], reasons: dict[str, str]) -> Race:
    entrants = [
        Entrant(result_id=result.id, name=result.name, timing=timings.get(result.id), reason=reasons.get(result.id))
        for result in plan.results
    ]
    return Race(id=uuid.uuid4().hex[:12], ended_at=time.time(), entrants=entrants, confirms=plan.confirms)
