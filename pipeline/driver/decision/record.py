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
from pipeline.driver.decision.limits import Limits
from pipeline.driver.decision.load import LoadFigures
from pipeline.driver.decision.reasons import Doubt, Reason

DECISION_FILE = "decision.json"

Status = Literal["ship", "tie", "slower", "rejected", "unmeasured"]
# How the winner stands against the other jobs that meet the limits. The last two leave it unconfirmed.
Order = Literal["alone", "leads", "ties", "unsettled", "unlinked"]


@dataclass(frozen=True, kw_only=True)
class Judgement:
    """The status and figures of one configuration on one machine. Without times, the machine was too busy."""

    name: str
    batch_size: int
    streams: int
    result_id: str  # of the job to export
    result_ids: list[str]  # of all the jobs that measured it
    too_busy_ids: list[str]  # those of them whose times do not count
    status: Status
    reasons: list[Reason]  # none for the winner; for a slower job, the first says by how much
    is_fit: bool  # nothing is known against it but that another is faster
    latency_ms: Interval | None
    percentile_ms: Interval | None
    throughput: Interval | None
    speedup: Speedup | None  # over the model as it was brought, at the same batch size
    peak_memory_mb: Interval | None
    load: LoadFigures | None
    loss: Loss
    is_original: bool
    was_raced: bool
    is_confirmed: bool  # it ran in a race that was to check the answer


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
    rivals: list[str] = field(default_factory=list)  # the names that `order` is about
    race_rounds: int | None = None  # of the race that checked the winner
    doubts: list[Doubt] = field(default_factory=list)
    lowest_latency: str | None = None  # the name of the job to ship for latency, if that is another
    nearest_miss: str | None = None  # a name, if nothing is to be shipped
    keep_original: bool = False  # nothing is to be shipped, but the original meets the limits

    @property
    def winner(self) -> Judgement | None:
        return next((job for job in self.jobs if job.status == "ship"), None)

    def named(self, name: str | None) -> Judgement | None:
        """Return the job of this name, if there is one."""
        return next((job for job in self.jobs if job.name == name), None)


@dataclass(frozen=True, kw_only=True)
class Search:
    """What a search knows of its trials that their results do not tell."""

    steps: dict[str, str]  # by result id
    short_of_time: list[str]  # the steps that had a trial stopped or left out


@dataclass(frozen=True, kw_only=True)
class Decision:
    """What to ship on each machine, with the limits, jobs and races that it was decided by."""

    format_version: int = FORMAT_VERSION
    sweep: str | None = None  # that it is stored with; None for one that a later command made by other limits
    limits: Limits
    machines: list[MachineDecision]  # the fastest first
    race_ids: list[str]
    search: Search | None = None

    @property
    def result_ids(self) -> set[str]:
        return {id_ for machine in self.machines for job in machine.jobs for id_ in job.result_ids}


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
