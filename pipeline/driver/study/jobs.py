"""One job as the driver sees it: whatever happens to its worker, it ends in a result."""

import math
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import yaml

from pipeline.core.errors import Unsupported, UserError, WrongAnswers
from pipeline.core.files import write_atomically
from pipeline.core.identity import Identity
from pipeline.core.printable import printable
from pipeline.core.progress import Step
from pipeline.core.redaction import redact, redact_tree
from pipeline.core.results.cutoffs import Cutoffs
from pipeline.core.results.metrics import Metric
from pipeline.core.results.result import (
    FORMAT_VERSION,
    HASH_VERSION,
    Cause,
    Environment,
    Finding,
    Measurement,
    Outcome,
    Result,
)
from pipeline.core.results.result_file import write_result
from pipeline.core.settings import Settings
from pipeline.core.settings.naming import with_removed_share
from pipeline.core.settings.schema import JOB_KEYS
from pipeline.driver.processes.child import OutOfMemory, TimedOut
from pipeline.driver.processes.workers import call_in_worker
from pipeline.driver.search.budget import OUT_OF_TIME

LOG_FILE = "job.log"
CONFIG_FILE = "config.yaml"


@dataclass(frozen=True, kw_only=True)
class Job:
    """A job with all that is needed to run it in a worker and to store its result."""

    sweep: str
    index: int
    name: str
    # This is the key by which a finished result is found for resuming. A job without one is never resumed.
    cell: str | None
    experiment: str
    settings: Settings
    # Only the jobs of one command line share this id. It differs from `sweep` where an earlier sweep is resumed.
    command: str = ""
    # This is the model's identity as it was when the sweep began.
    identity: Identity = field(default_factory=Identity)
    # This is set if an optimised job of the sweep times the same unoptimised model.
    pooled: bool = False
    cutoffs: Cutoffs = Cutoffs()
    # A search can spare no more time than this for the job.
    seconds: float = math.inf


def run_job(job: Job, folder: Path, on_step: Callable[[Step], None], fresh: bool = False) -> Result:
    """Measure the job in a worker, and return its result. A failure, a skip or an interruption is a result too."""
    started_at = time.time()
    environment = Environment(job.settings.plain(), {}, {})
    is_hurried = job.seconds < (job.settings.timeout_seconds or math.inf)

    def on_message(message: Any) -> None:
        nonlocal environment
        if isinstance(message, Environment):
            environment = message
        else:
            on_step(message)

    def measure(alone: bool) -> Measurement:
        return call_in_worker(
            "pipeline.worker.job:run_job",
            job.settings,
            folder,
            job.command,
            alone,
            job.pooled,
            job.identity.hashes.get("weights"),
            job.cutoffs,
            log=folder / LOG_FILE,
            on_message=on_message,
            timeout_seconds=job.seconds if is_hurried else job.settings.timeout_seconds,
            fresh=fresh,
        )

    measurement = Measurement()
    reason: str | None = None
    interrupted = False
    outcome: Outcome = "failed"
    cause: Cause | None = None
    try:
        try:
            measurement = measure(alone=False)
        except OutOfMemory:
            # A gate is nothing but its comparison, so measuring one side alone is of no use.
            if job.settings.of_baseline():
                raise
            on_step(Step("out of memory; measuring the last stage alone"))
            measurement = measure(alone=True)
        outcome = "done"
    except UserError as error:
        outcome = "skipped" if isinstance(error, Unsupported) else "failed"
        reason = redact(str(error))
        if isinstance(error, WrongAnswers):
            cause = "wrong_answers"
        elif is_hurried and isinstance(error, TimedOut):
            outcome = "skipped"
            reason = OUT_OF_TIME
            cause = "out_of_time"
    except KeyboardInterrupt:
        reason = "It was interrupted."
        interrupted = True
    return make_result(job, outcome, reason, started_at, environment, measurement, interrupted, cause)


def make_result(
    job: Job,
    outcome: Outcome,
    reason: str | None,
    started_at: float,
    environment: Environment,
    measurement: Measurement,
    interrupted: bool = False,
    cause: Cause | None = None,
) -> Result:
    """Return the job's result, which ends now, with a new id and with credentials hidden."""
    measurement = replace(
        measurement,
        figures={_storable(name): value for name, value in measurement.figures.items()},
        facts={_storable(name): _storable(value) for name, value in measurement.facts.items()},
        findings=[Finding(finding.name, _storable(finding.message)) for finding in measurement.findings],
        metrics=list(map(_storable_metric, measurement.metrics)),
        scores=[replace(score, kind=_storable_metric(score.kind)) for score in measurement.scores],
        classes=[replace(count, name=_storable(count.name)) for count in measurement.classes],
        notes=list(map(_storable, measurement.notes)),
    )
    return Result(
        **{part.name: getattr(measurement, part.name) for part in fields(Measurement)},
        format_version=FORMAT_VERSION,
        hash_version=HASH_VERSION,
        id=uuid.uuid4().hex,
        sweep=job.sweep,
        index=job.index,
        name=with_removed_share(job.name, job.settings.prune, measurement.figures),
        cell=job.cell,
        outcome=outcome,
        reason=reason and _storable(reason),
        cause=cause,
        interrupted=interrupted,
        started_at=started_at,
        ended_at=time.time(),
        experiment=job.experiment,
        settings=redact_tree(environment.settings),
        hardware=environment.hardware,
        versions=environment.versions,
    )


def _storable(text: str) -> str:
    """Return the text with credentials hidden and with only printable characters."""
    return printable(redact(str(text)))


def _storable_metric(metric: Metric) -> Metric:
    return replace(metric, name=_storable(metric.name), label=_storable(metric.label))


def save(result: Result, folder: Path) -> None:
    """Write the job's config and then its result, so that a folder that has a result is whole."""
    internal = {name for name, key in JOB_KEYS.items() if key.is_internal}
    keys = {name: value for name, value in result.settings.items() if name not in internal}
    write_atomically(folder / CONFIG_FILE, yaml.safe_dump(keys, sort_keys=False, allow_unicode=True))
    write_result(result, folder)
