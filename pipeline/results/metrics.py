"""The metrics that people are shown, in one table: what each is called, its unit, and which way is better."""

from dataclasses import dataclass
from typing import Literal

from pipeline.results.formatting import number

# Before the names that `data.evaluate` returns.
OWN = "eval."


@dataclass(frozen=True)
class Metric:
    """A figure of a result. `name` is its key there and in MLflow."""

    name: str
    label: str
    unit: str = ""
    better: Literal["higher", "lower"] | None = None  # None: a change either way counts as a loss
    # For a metric of quality: its task and, for a classifier's, the `module:function` that scores each sample.
    task: str | None = None
    scorer: str | None = None
    is_headline: bool = False  # the first such that a job has is the one that tables show and limits apply to
    is_relative: bool = False  # scored against the unoptimised model's answers, which by that have 100%
    is_share: bool = False  # of samples that are each right or wrong
    digits: int = 1  # after the point, of a percentage

    @property
    def is_own(self) -> bool:
        """Whether `data.evaluate` returned it."""
        return self.name.startswith(OWN)

    @property
    def heading(self) -> str:
        """For a column or an axis."""
        return f"{self.label}, {self.unit}" if self.unit else self.label

    def format(self, value: float | None) -> str:
        """The value without its unit."""
        return f"{value:.{self.digits}f}" if self.unit == "%" and value is not None else number(value)

    def in_words(self, value: float) -> str:
        """Label, value and unit, such as `top-1 88.4%`."""
        return f"{self.label} {self.format(value)}{'' if self.unit == '%' else ' '}{self.unit}".strip()


def _classification(name: str, label: str, **flags: bool) -> Metric:
    scorer = f"pipeline.quality.top_classes:{name}"
    return Metric(name, label, "%", "higher", "classification", scorer, is_share=True, **flags)


def _closeness(name: str, label: str, task: str) -> Metric:
    return Metric(name, label, "%", "higher", task, is_headline=True, is_relative=True, digits=2)


QUALITY = (
    _classification("top1", "top-1", is_headline=True),
    _classification("top5", "top-5"),
    _classification("agreement", "agreement", is_headline=True, is_relative=True),
    _closeness("cosine", "cosine", "embedding"),
    Metric("wer", "WER", "%", "lower", "transcription", is_headline=True, digits=2),
    _closeness("word_agreement", "word agreement", "transcription"),
    _closeness("output_match", "output match", "other"),
)
# What a single job prints below its table.
COSTS = (
    Metric("first_call_ms", "first call", "ms", "lower"),
    Metric("latency_p90_ms", "p90", "ms", "lower"),
    Metric("latency_p99_ms", "p99", "ms", "lower"),
    Metric("transfer_ms", "transfer", "ms", "lower"),
    Metric("latency_with_transfers_ms", "with transfers", "ms", "lower"),
    Metric("sustained_throughput", "sustained", "samples/s", "higher"),
    Metric("peak_memory_mb", "peak memory", "MB", "lower"),
    Metric("size_mb", "size", "MB", "lower"),
    Metric("sparse_size_mb", "size in a sparse format", "MB", "lower"),
    Metric("gmacs", "arithmetic", "GMACs per sample", "lower"),
    Metric("energy_per_sample_mj", "energy", "mJ per sample", "lower"),
)
METRICS = {metric.name: metric for metric in (*QUALITY, *COSTS)}


def metric_named(name: str) -> Metric:
    """From the table, or the user's own for `eval.NAME`."""
    return Metric(name, name.removeprefix(OWN)) if name.startswith(OWN) else METRICS[name]
