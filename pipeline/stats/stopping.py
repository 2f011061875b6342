"""When to stop taking rounds. The rule sees how wide the interval is, never where it lies."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from pipeline.result import Interval

# Six rounds all fall one way by chance 3.1% of the time, seven 1.6%.
FEWEST_ROUNDS = 7
ROUNDS_BEFORE_EARLY_STOP = 10
# With an interval wider than this, such chance would be a wrong verdict, so ten rounds are taken (0.2%).
VERY_NOISY = 0.1
# Ten rounds of short calls are over in a blink, which one burst of other work could fill.
BUDGET_SHARE_BEFORE_EARLY_STOP = 0.1
# Every sample is stored, and more add little.
MAX_ROUNDS = 5000
# Every look is a chance to stop on a lucky streak, and costs time, so looks grow further apart.
GROWTH_BETWEEN_LOOKS = 1.25


@dataclass
class StoppingRule:
    threshold: float
    max_seconds: float
    min_rounds: int = 0
    _next_look: int = ROUNDS_BEFORE_EARLY_STOP

    def finished(self, rounds: int, elapsed_s: float, headline: Callable[[], Interval]) -> bool:
        if rounds < max(self.min_rounds, FEWEST_ROUNDS):
            return False
        if elapsed_s >= self.max_seconds or rounds >= MAX_ROUNDS:
            return rounds >= ROUNDS_BEFORE_EARLY_STOP or _half_width(headline()) < VERY_NOISY
        if rounds < self._next_look or elapsed_s < BUDGET_SHARE_BEFORE_EARLY_STOP * self.max_seconds:
            return False
        self._next_look = math.ceil(rounds * GROWTH_BETWEEN_LOOKS)
        return _half_width(headline()) < self.threshold / 2


def _half_width(interval: Interval) -> float:
    return math.log(interval.high / interval.low) / 2
