"""The scenarios, with their keys. A scenario is a way in which calls arrive, and `scenarios/` measures it."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Literal

from pipeline.core.errors import UserError, how_to_install
from pipeline.core.settings.keys import Affects, Needs, key
from pipeline.core.settings.ranges import Milliseconds
from pipeline.core.settings.sections import MeasureSettings

# With fewer requests, LoadGen cannot be 99% sure of a 99th percentile, even if none of them was late.
LEAST_REQUESTS = 459
HIGHEST_RATE = 10**9
_SERVED = Needs("scenario", ("server",))


@dataclass(frozen=True, kw_only=True)
class ScenarioKeys:
    """How calls arrive."""

    scenario: Literal["rounds", "server"] = key(
        "rounds", Affects.LOAD, "`server` also runs the model under load, with `batch_size` as the largest batch."
    )
    rate: float | Literal["max"] | None = key(None, Affects.LOAD, "Requests per second, or `max`.", needs=_SERVED)
    latency_limit_ms: Milliseconds | None = key(
        None, Affects.LOAD, "The limit for the 99th percentile of a request's latency.", needs=_SERVED
    )


@dataclass(frozen=True)
class Dependency:
    """An optional library: its module, the package that has it, and this project's extra that installs it."""

    module: str
    package: str
    extra: str


class Scenario:
    """One call after another, timed in paired rounds. Every scenario does that much, and a subclass does more."""

    # The `module:function` that drives the final workload after the rounds. It takes the first and the final workload,
    # the settings and a deadline, and returns a Measurement.
    driver: str | None = None
    dependencies: tuple[Dependency, ...] = ()
    # The share of `measure.max_seconds` that the rounds get. With None, that depends on what the job changes.
    rounds_share: float | None = None
    # Whether `measure.min_calls` counts the calls of the rounds. Otherwise the driver heeds it.
    counts_calls_in_rounds = True
    # Whether the engine is also called with smaller batches than the timed one.
    varies_batch_size = False
    # The figures that a sweep's table shows in place of the latency, by metric name, each with its heading.
    columns: tuple[tuple[str, str], ...] = ()

    def check(self, keys: ScenarioKeys, measure: MeasureSettings, timeout_seconds: float | None) -> None:
        """Raise UserError for values of its keys that cannot be measured."""

    def check_dependencies(self) -> None:
        """Raise UserError if a library that it needs is not installed."""
        for needed in self.dependencies:
            if find_spec(needed.module) is None:
                raise UserError(f"This scenario needs {needed.package}. {how_to_install(needed.extra)}")


class Server(Scenario):
    """Requests that arrive at random and are gathered into batches. docs/server.md gives the method."""

    driver = "pipeline.scenarios.server.scenario:under_arrivals"
    dependencies = (Dependency("mlperf_loadgen", "mlcommons-loadgen", "server"),)
    rounds_share = 0.15
    counts_calls_in_rounds = False
    varies_batch_size = True
    columns = (("server.rate", "rate\n/s"), ("server.latency_p50_ms", "p50\nms"), ("server.latency_p99_ms", "p99\nms"))

    def check(self, keys: ScenarioKeys, measure: MeasureSettings, timeout_seconds: float | None) -> None:
        """Raise UserError for a missing or unusable rate, or for a key that does not apply to a server."""
        rate = keys.rate
        if rate is None:
            raise UserError("scenario=server needs a rate: requests per second, such as rate=50, or rate=max.")
        if rate == "max":
            if keys.latency_limit_ms is None:
                raise UserError(
                    "rate=max is the highest rate that holds a limit. Give one, such as latency_limit_ms=100."
                )
        else:
            _check_rate(rate, max(LEAST_REQUESTS, measure.min_calls), timeout_seconds)
        if measure.cold_cache:
            raise UserError("measure.cold_cache is for single calls, and a server's caches are as they come. Drop it.")


class Generation(Scenario):
    """Whole answers in paired rounds, each beside a call for its first token alone. docs/generation.md has the method.

    No key chooses it. It is the scenario of every model whose task generates.
    """

    def check(self, keys: ScenarioKeys, measure: MeasureSettings, timeout_seconds: float | None) -> None:
        """Raise UserError if the keys ask for another scenario."""
        if keys.scenario != ScenarioKeys.scenario:
            raise UserError(
                f"scenario={keys.scenario} does not take a model that generates, since its requests need continuous "
                "batching, which is a server's job. Drop scenario and rate, and sweep batch_size instead."
            )


SCENARIOS = {"rounds": Scenario(), "server": Server()}


def _check_rate(rate: float, requests: int, timeout_seconds: float | None) -> None:
    """Raise UserError for a rate that is out of range, or too low to send the requests before the time-out."""
    if not 0 < rate <= HIGHEST_RATE:
        raise UserError(f"rate={rate:g} must be above 0, up to the limit of {HIGHEST_RATE:,}. Try rate=50.")
    seconds = requests / rate
    if timeout_seconds and seconds > 0.9 * timeout_seconds:
        raise UserError(
            f"At rate={rate:g}, the {requests:,} requests of a valid run take about {seconds:,.0f} s, and the job "
            f"is stopped after {timeout_seconds:g} s. Raise the rate or timeout_seconds, or use rate=max."
        )
