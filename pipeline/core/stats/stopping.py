"""When to stop taking rounds. The rule goes by how wide the interval is, and never stops early for where it lies."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TypeVar

from pipeline.core.results.interval import Interval
from pipeline.core.stats.location import half_width

# Six rounds all fall one way by chance 3.1% of the time, seven 1.6%.
FEWEST_ROUNDS = 7
ROUNDS_BEFORE_EARLY_STOP = 10
# If an interval wider than this excludes 1, such chance would be a wrong verdict, so ten rounds are taken (0.2%).
VERY_NOISY = 0.1
# Ten rounds of short calls are over in a blink, which one burst of other work could fill.
BUDGET_SHARE_BEFORE_EARLY_STOP = 0.1
# Every sample is stored, and more add little.
MAX_ROUNDS = 5000
# Every look is a chance to stop on a lucky streak, and costs time, so looks grow further apart.
GROWTH_BETWEEN_LOOKS = 1.25
# Disturbed rounds are made up for until they have taken this many time budgets, which should outlast a burst.
PATIENCE_BUDGETS = 5
# Under a long budget that would take minutes, so this many seconds also end the patience.
PATIENCE_S = 15.0
# Once that patience has run out, this many rounds are still taken before the machine is called too busy.
ROUNDS_BEFORE_GIVING_UP = 2 * FEWEST_ROUNDS

T = TypeVar("T")


def undisturbed(series: Sequence[T], disturbed: Collection[int] | None) -> list[T] | None:
    """Return the rounds that were not disturbed, or None if too few are left or disturbance could not be detected."""
    if disturbed is None:
        return None
    set_aside = set(disturbed)
    left = [value for index, value in enumerate(series) if index not in set_aside]
    return left if len(left) >= FEWEST_ROUNDS else None


@dataclass
class StoppingRule:
    """The rule that ends one run of rounds. It remembers when it last looked at the interval."""

    threshold: float
    max_seconds: float
    min_rounds: int = 0
    _next_look: int = ROUNDS_BEFORE_EARLY_STOP

    def finished(
        self, rounds: int, elapsed_s: float, headline: Callable[[], Interval], disturbed_s: Collection[float] = ()
    ) -> bool:
        """Return whether enough rounds have been taken.

        `headline` computes the interval so far, and is called only when the rule looks at it. `disturbed_s` has the
        length of each disturbed round. Those rounds count only once patience has run out.
        """
        if rounds < self.min_rounds:
            return False
        patience_s = min(PATIENCE_BUDGETS * self.max_seconds, PATIENCE_S)
        lost_s = sum(disturbed_s)
        elapsed_s -= min(lost_s, patience_s)
        if lost_s < patience_s:
            rounds -= len(disturbed_s)
        if rounds < FEWEST_ROUNDS:
            return False
        if elapsed_s >= self.max_seconds or rounds >= MAX_ROUNDS:
            return rounds >= ROUNDS_BEFORE_EARLY_STOP or not _is_doubtful(headline())
        if rounds < self._next_look or elapsed_s < BUDGET_SHARE_BEFORE_EARLY_STOP * self.max_seconds:
            return False
        self._next_look = math.ceil(rounds * GROWTH_BETWEEN_LOOKS)
        return half_width(headline()) < self.threshold / 2


def _is_doubtful(ratio: Interval) -> bool:
    """Return whether the interval excludes 1, but is so wide and so near to 1 that this could be chance."""
    if half_width(ratio) < VERY_NOISY or ratio.low <= 1 <= ratio.high:
        return False
    distance = max(ratio.low, 1 / ratio.high)
    return distance < ratio.high / ratio.low
