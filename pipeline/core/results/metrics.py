"""What a metric is: its name, its unit and which way is better. Each task declares its own metrics of quality."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Literal

from pipeline.core.results.formatting import number

# This stands before the names that `data.evaluate` returns.
OWN = "eval."


@dataclass(frozen=True)
class Metric:
    """A figure of a result. `name` is its key there and in MLflow, and `label` is what people read."""

    name: str
    label: str
    unit: str = ""
    # With None, a change either way counts as a loss.
    better: Literal["higher", "lower"] | None = None
    # The first headline metric that a job has is the one that tables show and that limits apply to.
    is_headline: bool = False
    # It is scored against the unoptimised model's answers, so that model has 100%, or an error of 0.
    is_relative: bool = False
    # It is a share of samples that are each right or wrong.
    is_share: bool = False
    # A percentage is shown with this many digits after the point.
    digits: int = 1

    @property
    def is_percent(self) -> bool:
        """Whether it is in percent, so that its drop is in points."""
        return self.unit == "%"

    @property
    def is_agreement(self) -> bool:
        """Whether it is the share of the unoptimised model's answers that is kept, so that this model has 100%."""
        return self.is_relative and self.is_percent and not self.is_a_loss

    @property
    def is_a_loss(self) -> bool:
        """Whether it is itself a loss in percent against the unoptimised model, which has 0%."""
        return self.is_relative and self.is_percent and self.better == "lower"

    @property
    def is_own(self) -> bool:
        """Whether `data.evaluate` returned it."""
        return self.name.startswith(OWN)

    @property
    def heading(self) -> str:
        """The label with its unit, for a column or an axis."""
        return f"{self.label}, {self.unit}" if self.unit else self.label

    def format(self, value: float | None) -> str:
        """Return the value as text, without its unit."""
        return f"{value:.{self.digits}f}" if self.unit == "%" and value is not None else number(value)

    def in_words(self, value: float) -> str:
        """Return the label, value and unit as text, such as `top-1 88.4%`."""
        space = "" if self.is_percent else " "
        return f"{self.label} {self.format(value)}{space}{self.unit}".strip()


# A single job prints these figures below its table.
COSTS = (
    Metric("first_token_ms", "first token", "ms", "lower"),
    Metric("token_ms", "each later token", "ms", "lower"),
    Metric("kv_cache_bytes_per_token", "keys and values", "bytes per token", "lower"),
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
    Metric("cost_per_million", "cost", "per million", "lower"),
    Metric("energy_per_sample_mj", "energy", "mJ per sample", "lower"),
)


def own_metric(name: str, higher_is_better: Container[str], lower_is_better: Container[str]) -> Metric:
    """Return the metric of a name that `data.evaluate` returns."""
    if name in higher_is_better:
        return Metric(OWN + name, name, better="higher")
    return Metric(OWN + name, name, better="lower" if name in lower_is_better else None)
