"""The result of one job: plain, versioned data with the raw samples. docs/reference.md has the format."""

import math
from dataclasses import astuple, dataclass, field, replace
from statistics import median
from typing import Any, Literal

from pipeline.core.identity import Identity
from pipeline.core.results.interval import Interval
from pipeline.core.results.load import Serving
from pipeline.core.results.metrics import Metric
from pipeline.core.results.scores import Score

FORMAT_VERSION = 1
# Raise this when a change gives the same model other hashes. The model of a result with an earlier number is then
# recognised by its outputs.
HASH_VERSION = 2

Outcome = Literal["done", "skipped", "failed"]
Cause = Literal["wrong_answers", "out_of_time"]
Gate = Literal["pass", "regression", "undecided"]
Verdict = Literal["faster", "slower", "same", "unclear", "unchanged", "unpaired"]


@dataclass(frozen=True)
class Speedup(Interval):
    """A ratio of latencies per sample, with its verdict. A ratio above 1 means faster."""

    verdict: Verdict


UNCHANGED = Speedup(1.0, 1.0, 1.0, "unchanged")


@dataclass(frozen=True, kw_only=True)
class Timing:
    """The timed calls of one workload, and the latency and throughput that follow from them."""

    device: str
    clock: str
    batch_size: int
    # Each timed call consists of this many calls that run at once.
    streams: int = 1
    latency_ms: Interval
    throughput: Interval
    warmup_ms: list[float]
    # There is one list of call times for each round.
    turns_ms: list[list[float]]
    # These are the times per call when calls run back to back. They are not measured for a single stream on a CPU.
    bursts_ms: list[float] = field(default_factory=list)
    # Where real samples were timed, this has the length of each round's batch.
    lengths: list[int] = field(default_factory=list)
    # For a model that generates, a call is an answer of this many tokens, and each round also times its first alone.
    new_tokens: int = 0
    first_tokens_ms: list[float] = field(default_factory=list)
    # These rounds are set aside because other processes held them up. It is None where the system cannot tell.
    disturbed_rounds: list[int] | None = None
    # Where slowed rounds had to be kept, this is the typical share of a turn that its threads spent waiting for a core.
    waiting_share: float = 0.0
    # These two come from the undisturbed rounds alone, and are None if there are too few of those.
    undisturbed_latency_ms: Interval | None = None
    undisturbed_throughput: Interval | None = None

    @property
    def is_whole(self) -> bool:
        """Whether the timing is plausible. Only a damaged file has no calls, or a time that is not above zero."""
        figures = (self.samples_at_once, *astuple(self.latency_ms), *astuple(self.throughput), *self.calls_ms)
        if len(self.first_tokens_ms) != (len(self.turns_ms) if self.new_tokens else 0):
            return False
        has_calls = bool(self.turns_ms) and all(self.turns_ms)
        return has_calls and min(*figures, *self.first_tokens_ms) > 0 and 0 <= self.waiting_share < 1

    @property
    def was_too_busy(self) -> bool:
        """Whether so many rounds were disturbed that the rest say nothing."""
        return bool(self.disturbed_rounds) and self.undisturbed_latency_ms is None

    @property
    def calls_ms(self) -> list[float]:
        """The time of every call, over all rounds."""
        return [call for turn in self.turns_ms for call in turn]

    @property
    def samples_at_once(self) -> int:
        """The number of samples in one timed call, over all streams."""
        return self.batch_size * self.streams

    @property
    def latency_per_sample_ms(self) -> float:
        """The latency of a call, divided by its samples."""
        return self.latency_ms.estimate / self.samples_at_once

    @property
    def steady_latency_ms(self) -> Interval:
        """The latency without the disturbed rounds if they could be set aside, or else that of all rounds."""
        return self.undisturbed_latency_ms or self.latency_ms

    @property
    def rounds_ms(self) -> list[float]:
        """The median time of a call in each round."""
        return [median(turn) for turn in self.turns_ms]


@dataclass(frozen=True, kw_only=True)
class StageResult:
    """One stage's part of a result. Its speed-up is over the stage before it."""

    name: str
    # This is a key of `Result.timings`. A stage that changed nothing shares the key of the stage before it.
    timing: str
    sparsity: float | None = None
    step_speedup: Speedup | None = None


@dataclass(frozen=True)
class Layer:
    """How many values a prunable weight has, and how many of them are zero."""

    name: str
    weights: int
    zeros: int


@dataclass(frozen=True)
class ClassCount:
    """How many samples of one class the unoptimised model gets right, and how many the job's model does.

    Without labels, the unoptimised model's answers count as the right ones.
    """

    name: str
    right_before: int
    right_after: int


@dataclass(frozen=True)
class Finding:
    """A reason to doubt a number. docs/method.md lists the names."""

    name: str
    message: str
    # Such a finding is of the unoptimised model on its data, and so holds for every job of that model.
    is_about_original: bool = False


@dataclass(frozen=True)
class Environment:
    """How and where a job runs, as its worker found it."""

    settings: dict[str, Any]
    hardware: dict[str, str]
    versions: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """What a worker found. A figure that was not measured is absent."""

    timings: dict[str, Timing] = field(default_factory=dict)
    stages: list[StageResult] = field(default_factory=list)
    speedup: Speedup | None = None
    baseline_speedup: Speedup | None = None
    gate: Gate | None = None
    # The figures are keyed by metric name.
    figures: dict[str, float] = field(default_factory=dict)
    # The facts are read back from the model and the engine.
    facts: dict[str, str] = field(default_factory=dict)
    # These are the metrics of quality that the job's task has.
    metrics: list[Metric] = field(default_factory=list)
    # These are the job's scores on those metrics, each beside the original model's.
    scores: list[Score] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)
    classes: list[ClassCount] = field(default_factory=list)
    # Each point is a step of fine-tuning and its loss.
    curve: list[tuple[int, float]] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    server: Serving | None = None
    # This identifies the model and data that the figures belong to.
    identity: Identity | None = None

    def plus(self, other: "Measurement") -> "Measurement":
        """Return this measurement with the figures, scores and remarks of another part of the job added."""
        identity = self.identity or other.identity
        if self.identity and other.identity:
            identity = self.identity | other.identity
        return replace(
            self,
            figures=self.figures | {name: value for name, value in other.figures.items() if math.isfinite(value)},
            facts=self.facts | other.facts,
            metrics=self.metrics or other.metrics,
            scores=self.scores or other.scores,
            classes=self.classes or other.classes,
            findings=[*self.findings, *other.findings],
            notes=[*self.notes, *other.notes],
            server=self.server or other.server,
            identity=identity,
        )


@dataclass(frozen=True, kw_only=True)
class Result(Measurement):
    """All that is stored of one job, whatever its outcome. Only one that is done has a measurement."""

    format_version: int
    hash_version: int = 1
    id: str
    sweep: str
    index: int
    name: str
    # Resuming finds a finished job by this hash of its settings, code, weights, data and hardware.
    cell: str | None = None
    outcome: Outcome
    reason: str | None = None
    # This classifies `reason`, for the cases that other code acts on.
    cause: Cause | None = None
    interrupted: bool = False
    # Both times are in seconds since the epoch.
    started_at: float
    ended_at: float
    experiment: str
    settings: dict[str, Any]
    hardware: dict[str, str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)

    @property
    def final(self) -> Timing:
        """The timing of the last stage's workload. Only a job that is done has one."""
        return self.timings[self.stages[-1].timing]

    @property
    def was_too_busy(self) -> bool:
        """Whether it ran, but on a machine that was too busy for its times to mean anything."""
        return self.outcome == "done" and self.final.was_too_busy


def like_hardware(hardware: dict[str, str]) -> tuple[str | None, ...]:
    """Return what two machines must share for their times to be those of one kind of machine."""
    return tuple(hardware.get(key) for key in ("cpu", "cpu_features", "cores", "gpu"))


def has_int8_units(hardware: dict[str, str]) -> bool:
    """Return whether the CPU has instructions that add up int8 products in 32 bits."""
    return bool(
        {"avx_vnni", "avx512_vnni", "amx_int8", "asimddp", "i8mm"} & set(hardware.get("cpu_extensions", "").split())
    )


def is_same_machine(hardware: dict[str, str], other: dict[str, str]) -> bool:
    """Return whether both describe one kind of machine. CPU extensions count only where both record them."""
    extensions = {hardware.get("cpu_extensions"), other.get("cpu_extensions")} - {None}
    return like_hardware(hardware) == like_hardware(other) and len(extensions) < 2
