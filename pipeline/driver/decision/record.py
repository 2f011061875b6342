"""A decision as plain, versioned data: all that any output says about the winner. docs/reference.md has the format."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec

from pipeline.core.errors import UserError
from pipeline.core.files import write_atomically
from pipeline.core.results.interval import Interval
from pipeline.core.results.result import FORMAT_VERSION, Speedup
from pipeline.driver.analysis.loss import Loss
from pipeline.driver.analysis.tokens import TokenTimes
from pipeline.driver.decision.limits import Limits
from pipeline.driver.decision.load import LoadFigures
from pipeline.driver.decision.reasons import Doubt, Reason

DECISION_FILE = "decision.json"

Status = Literal["ship", "tie", "slower", "rejected", "unmeasured"]
# This is how the winner stands against the other jobs that meet the limits. The last two leave it unconfirmed.
Order = Literal["alone", "leads", "ties", "unsettled", "unlinked"]


@dataclass(frozen=True, kw_only=True)
class Judgement:
    """The status and figures of one configuration on one machine. Without times, the machine was too busy."""

    name: str
    batch_size: int
    streams: int
    # This is the id of the job to export.
    result_id: str
    # These are the ids of all the jobs that measured the configuration.
    result_ids: list[str]
    # These are the ids of those jobs whose times do not count.
    too_busy_ids: list[str]
    status: Status
    # The winner has no reasons. For a slower job, the first says how much slower it is.
    reasons: list[Reason]
    # Nothing is known against it, except that another job may be faster.
    is_fit: bool
    latency_ms: Interval | None
    percentile_ms: Interval | None
    throughput: Interval | None
    # The speed-up is over the model as it was brought, at the same batch size.
    speedup: Speedup | None
    peak_memory_mb: Interval | None
    load: LoadFigures | None
    tokens: TokenTimes | None = None
    loss: Loss
    is_original: bool
    was_raced: bool
    # It ran in a race that was run to confirm a winner.
    is_confirmed: bool


@dataclass(frozen=True)
class Gain:
    """How many times better the winner is than the original, or than the rival of this name."""

    ratio: Interval
    rival: str | None = None


@dataclass(frozen=True, kw_only=True)
class MachineDecision:
    """The decision on one machine. Its jobs are in order: the winner, ties, slower ones, and then the rest."""

    machine: str
    jobs: list[Judgement]
    gain: Gain | None = None
    order: Order = "alone"
    # These are the names of the jobs that `order` is about.
    rivals: list[str] = field(default_factory=list)
    # The race that confirmed the winner had this many rounds.
    race_rounds: int | None = None
    doubts: list[Doubt] = field(default_factory=list)
    # This names the job to ship for latency, if that is not the winner.
    lowest_latency: str | None = None
    # If nothing is to be shipped, this names the job that came nearest to the limits.
    nearest_miss: str | None = None
    # Nothing is to be shipped, but the original meets the limits.
    keep_original: bool = False

    @property
    def winner(self) -> Judgement | None:
        """The job to ship, or None if no job meets the limits."""
        return next((job for job in self.jobs if job.status == "ship"), None)

    def named(self, name: str | None) -> Judgement | None:
        """Return the job of this name, if there is one."""
        return next((job for job in self.jobs if job.name == name), None)


@dataclass(frozen=True, kw_only=True)
class Search:
    """What a search knows of its trials that their results do not tell."""

    # This gives the search step of each trial, by result id.
    steps: dict[str, str]
    # These steps had a trial stopped or left out for lack of time.
    short_of_time: list[str]
    # The search had data to score by, but none to calibrate on.
    lacked_calibration: bool = False
    # The winner was exported to this folder, as seen from where the search was started.
    exported_to: str | None = None


@dataclass(frozen=True, kw_only=True)
class Decision:
    """What to ship on each machine, with the limits, jobs and races that it was decided by."""

    format_version: int = FORMAT_VERSION
    # This is the sweep that it is stored with, or None if a later command made it by other limits.
    sweep: str | None = None
    limits: Limits
    # The machine with the fastest winner comes first.
    machines: list[MachineDecision]
    race_ids: list[str]
    search: Search | None = None

    @property
    def result_ids(self) -> set[str]:
        """The ids of all the results that the decision was made on."""
        ids: set[str] = set()
        for machine in self.machines:
            for job in machine.jobs:
                ids.update(job.result_ids)
        return ids


def write_decision(decision: Decision, folder: Path) -> Path:
    """Write decision.json into the folder, whole or not at all, and return its path."""
    write_atomically(folder / DECISION_FILE, msgspec.json.format(msgspec.json.encode(decision)) + b"\n")
    return folder / DECISION_FILE


def read_decision(path: Path) -> Decision:
    """Return a stored decision. Raises UserError for a file that is damaged, or of a newer format."""
    try:
        plain = msgspec.json.decode(path.read_text(encoding="utf-8-sig"))
        version = plain.get("format_version") if isinstance(plain, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise UserError(f"{path.name} has format {version}, which is too new. Upgrade the package.")
        return msgspec.convert(plain, Decision)
    except (OSError, UnicodeError, msgspec.DecodeError, RecursionError) as error:
        raise UserError(f"{path.name} cannot be read ({error}).") from None
