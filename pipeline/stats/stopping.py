"""When to stop taking rounds. The rule sees how wide the interval is, never where it lies."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from pipeline.result import Interval
from pipeline.stats.location import MIN_ROUNDS

ROUNDS_BEFORE_EARLY_STOP = 10
# The estimator's cost grows with the square of the rounds, and more add little.
MAX_ROUNDS = 2000
# Every look is a chance to stop on a lucky streak, and costs time, so looks grow further apart.
GROWTH_BETWEEN_LOOKS = 1.25


@dataclass
class StoppingRule:
    threshold: float
    max_seconds: float
    min_rounds: int = MIN_ROUNDS
    _next_look: int = ROUNDS_BEFORE_EARLY_STOP

    def finished(self, rounds: int, elapsed_s: float, headline: Callable[[], Interval]) -> bool:
        if rounds < max(self.min_rounds, MIN_ROUNDS):
            return False
        if elapsed_s >= self.max_seconds or rounds >= MAX_ROUNDS:
            return True
        if rounds < self._next_look:
            return False
        self._next_look = math.ceil(rounds * GROWTH_BETWEEN_LOOKS)
        interval = headline()
        return math.log(interval.high / interval.low) / 2 < self.threshold / 2
