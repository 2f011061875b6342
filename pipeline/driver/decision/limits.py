"""What the user asks of a configuration, and what is asked of it by default."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from pipeline.core.results.result import Result

Objective = Literal["throughput", "latency", "headroom"]
Rate = float | Literal["max"]

# A limit on the drop that names no metric has this key. It holds for the headline metrics, in points.
HEADLINE = "*"
# With no limit given, the measured drop may be this many points.
DEFAULT_DROP = 1.0
# The upper end of a drop's 95% interval may be this many times its limit. To show that it is within the limit
# itself takes thousands of samples; this much takes about a hundred.
INTERVAL_ALLOWANCE = 3
# A few hundred labels cannot tell a loss of one point from one of two, and a search picks the luckiest. Up to
# 40% of the answers that pruning changes are a net loss, so it may change only this many times the limit.
CHANGES_PER_POINT = 2.5


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What a configuration must meet. None is no limit; an empty `max_drop` means the default of one point."""

    max_latency_ms: float | None = None
    percentile: float | None = None
    max_memory_mb: float | None = None
    min_throughput: float | None = None
    max_first_token_ms: float | None = None
    min_tokens_per_second: float | None = None
    # The keys are metrics or HEADLINE. A value of None lifts that limit.
    max_drop: Mapping[str, float | None] = field(default_factory=dict)
    # This is in requests per second, or `max` for as many as possible.
    # With a rate, `max_latency_ms` limits the 99th percentile of a request's latency.
    rate: Rate | None = None
    # With this set, a drop's whole interval must be within its limit.
    strict: bool = False
    # If this is None, the objective follows from the limits.
    objective: Objective | None = None

    @property
    def ranks_by(self) -> Objective:
        """The objective to rank by.

        Unless one was given, it is headroom under load, latency if only throughput is limited, and otherwise
        throughput.
        """
        if self.objective:
            return self.objective
        if self.rate:
            return "headroom"
        return "latency" if self.min_throughput is not None and self.max_latency_ms is None else "throughput"

    @property
    def bounds_speed(self) -> bool:
        """Whether a job must have been timed to meet these limits."""
        of_calls = (self.max_latency_ms, self.min_throughput, self.rate)
        return self.bounds_tokens or any(limit is not None for limit in of_calls)

    @property
    def bounds_tokens(self) -> bool:
        """Whether there is a limit that only a model that generates can meet."""
        return self.max_first_token_ms is not None or self.min_tokens_per_second is not None

    @property
    def allows_any_loss(self) -> bool:
        """Whether `--max-drop none` was given."""
        return self.max_drop.get(HEADLINE, DEFAULT_DROP) is None

    def points_for(self, metric: str | None) -> float | None:
        """Return how many points a built-in headline metric may lose. No limit on another metric bears on that."""
        general = self.max_drop.get(HEADLINE, DEFAULT_DROP)
        return self.max_drop.get(metric, general) if metric else general


def with_own_load(limits: Limits, results: Sequence[Result]) -> Limits:
    """Return the limits with a server sweep's own rate and latency limit in place of those that were not given."""
    done = [result for result in results if result.outcome == "done"]
    served = [result.settings for result in done if result.server]
    is_about_calls = limits.percentile not in (None, 99) or len(served) < len(done)
    if not served or (limits.rate is None and is_about_calls):
        return limits
    rates = {settings["rate"] for settings in served} - {"max"}
    rate: Rate = "max"
    if limits.rate:
        rate = limits.rate
    elif len(rates) == 1:
        rate = rates.pop()
    if limits.max_latency_ms is not None:
        return replace(limits, rate=rate)
    own_limits = [settings["latency_limit_ms"] for settings in served if settings["latency_limit_ms"]]
    return replace(limits, rate=rate, max_latency_ms=min(own_limits, default=None))
