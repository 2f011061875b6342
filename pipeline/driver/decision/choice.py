"""Choosing among the configurations that meet the limits.

No job gains from its own interval being wide: the order goes by estimates, and only the leader's interval is asked
whether a simpler job is near enough.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.core.results.interval import Interval
from pipeline.core.settings.keys import Affects
from pipeline.core.settings.values import not_affecting
from pipeline.core.stats.location import half_width
from pipeline.core.stats.verdict import verdict
from pipeline.driver.analysis.configuration import Configuration
from pipeline.driver.analysis.grouping import configuration_values
from pipeline.driver.decision.limits import DEFAULT_DROP, Limits
from pipeline.driver.decision.load import highest_rate

# A simpler job can win only if the best estimate is at most this many times as good as its own.
NEAR = 1.05


@dataclass(frozen=True)
class Ranking:
    """Compares measured configurations by the limits' objective. A difference under `threshold` does not matter."""

    limits: Limits
    threshold: float

    def merit(self, configuration: Configuration) -> float:
        """Return the objective's estimate, such that more is better. A guess stands in for what was not measured."""
        objective = self.limits.ranks_by
        if objective == "headroom":
            most = highest_rate(configuration.serving, self.limits.max_latency_ms)
            return most.estimate if most else 0.0
        if objective == "latency":
            return 1 / configuration.rough_latency_ms(self.limits.percentile)
        return configuration.rough_throughput

    def ranked(self, configurations: Sequence[Configuration]) -> list[Configuration]:
        """Return the configurations by their estimates, the best first.

        Those that only rounding tells apart keep their order.
        """
        return sorted(configurations, key=lambda configuration: float(f"{self.merit(configuration):.9g}"), reverse=True)

    def lead(self, configuration: Configuration, other: Configuration) -> Interval:
        """Return how many times better the configuration is than the other. Both must meet the limits."""
        objective, percent = self.limits.ranks_by, self.limits.percentile
        if objective == "headroom":
            return self._lead_in_rate(configuration, other)
        if objective == "latency" and percent:
            ours = configuration.percentile_ms(percent)
            theirs = other.percentile_ms(percent)
            assert ours and theirs
            return Interval(theirs.estimate / ours.estimate, theirs.low / ours.high, theirs.high / ours.low)
        return configuration.advantage(other, in_throughput=objective == "throughput")

    def surely_beats(self, configuration: Configuration, other: Configuration) -> bool:
        """Return whether the configuration is surely better than the other, by more than the threshold."""
        if verdict(self.lead(configuration, other), self.threshold) == "faster":
            return True
        return self.limits.ranks_by == "headroom" and self._surely_serves_sooner(configuration, other)

    def winner(self, qualified: Sequence[Configuration]) -> Configuration:
        """Return the best configuration, or a simpler one that is near it."""
        ranked = self.ranked(qualified)
        ranked = [configuration for configuration in ranked if not self._is_no_faster_than_dense(configuration, ranked)]
        leader = self._leader_under_load(ranked) if self.limits.ranks_by == "headroom" else ranked[0]
        near = [leader, *(other for other in ranked if other is not leader and self._is_near(leader, other))]
        return min(near, key=lambda configuration: complexity(configuration, near))

    def _is_near(self, leader: Configuration, other: Configuration) -> bool:
        """Return whether the other is so near to the leader that it may win by being simpler."""
        if self.limits.ranks_by == "headroom":
            is_quicker = _serve_alike(leader, other) and leader.advantage(other).estimate > NEAR
            return self.lead(leader, other).estimate <= NEAR and not is_quicker
        return self.lead(leader, other).estimate <= min(self._margin(leader, other), NEAR)

    def _margin(self, leader: Configuration, other: Configuration) -> float:
        """Return the largest lead that the leader's own measurement cannot vouch for."""
        if leader.speedup is None:
            return NEAR
        # The other's speed-up is taken to be as uncertain as the leader's. The original has none to be uncertain of.
        speedups = 1 if other.workloads.final == leader.workloads.original else 2
        return max(1 + self.threshold, math.exp(speedups * half_width(leader.speedup)))

    def _is_no_faster_than_dense(self, pruned: Configuration, among: Sequence[Configuration]) -> bool:
        """Return whether it only has zeros for dense kernels, and is not surely faster than its unpruned twin."""
        if not pruned.result.settings["prune"] or "runtime.sparse_share" in pruned.result.figures:
            return False
        for twin in among:
            if _differs_only_by_zeros(pruned, twin):
                # Latency decides for any objective, since rates and percentiles are unpaired and differ by chance.
                return pruned.advantage(twin, in_throughput=False).estimate <= self._margin(pruned, twin)
        return False

    def _lead_in_rate(self, configuration: Configuration, other: Configuration) -> Interval:
        """Return how many times higher a rate the configuration holds than the other.

        Each ran alone, so neither's error cancels, and nor does the machine's change between their processes.
        """
        ours = highest_rate(configuration.serving, self.limits.max_latency_ms)
        theirs = highest_rate(other.serving, self.limits.max_latency_ms)
        assert ours and theirs
        drift = [half_width(configuration.latency_ms), half_width(other.latency_ms)]
        below = math.hypot(math.log(ours.estimate / ours.low), math.log(theirs.high / theirs.estimate), *drift)
        above = math.hypot(math.log(ours.high / ours.estimate), math.log(theirs.estimate / theirs.low), *drift)
        ratio = ours.estimate / theirs.estimate
        return Interval(ratio, ratio / math.exp(below), ratio * math.exp(above))

    def _leader_under_load(self, ranked: Sequence[Configuration]) -> Configuration:
        """Return the configuration that leads under load.

        A rate that was never missed is only a lower bound, so a job whose calls are surely quicker takes the lead.
        """
        leader = ranked[0]
        for other in ranked[1:]:
            assert other.serving
            miss = other.serving.first_miss(self.limits.max_latency_ms)
            is_refuted = miss is not None and not miss.is_disturbed and miss.rate <= self.merit(ranked[0])
            if self._surely_serves_sooner(other, leader) and not is_refuted:
                leader = other
        return leader

    def _surely_serves_sooner(self, configuration: Configuration, other: Configuration) -> bool:
        """Return whether the two batch requests alike, and the configuration's calls are surely quicker."""
        return (
            _serve_alike(configuration, other) and verdict(configuration.advantage(other), self.threshold) == "faster"
        )


def complexity(configuration: Configuration, among: Sequence[Configuration]) -> tuple[float, int]:
    """Return a key that is lower for the simpler job: first its loss, and then its number of changes.

    Where several models or checkpoints are swept, being the less accurate one is a loss too.
    """
    behind = max(configuration.loss.points_behind(other.loss)[0] for other in among)
    return configuration.loss.points + (behind if behind > DEFAULT_DROP else 0), configuration.loss.changes


def _serve_alike(one: Configuration, other: Configuration) -> bool:
    """Return whether their paired speed-up speaks for their rates too, since they batch requests in the same way."""
    first, second = one.result.final, other.result.final
    return (first.batch_size, first.streams) == (second.batch_size, second.streams) and one.is_linked_to(other)


def _differs_only_by_zeros(pruned: Configuration, twin: Configuration) -> bool:
    """Return whether the twin is unpruned, but has the same other settings and as many parameters."""

    def all_but_pruning(configuration: Configuration) -> dict[str, str]:
        return not_affecting(configuration_values(configuration.result), Affects.PRUNING)

    if twin.result.settings["prune"] or all_but_pruning(pruned) != all_but_pruning(twin):
        return False
    return pruned.result.figures["parameters"] == twin.result.figures["parameters"]
