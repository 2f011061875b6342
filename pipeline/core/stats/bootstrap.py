"""Metrics that are no mean over samples, such as F1, and the paired bootstrap that gives their change an interval."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np

from pipeline.core.results.interval import Interval

RESAMPLES = 1000
# A slow metric is resampled only this often, once it has taken MOST_SECONDS.
FEWEST_RESAMPLES = 200
MOST_SECONDS = 30.0
_Z = NormalDist().inv_cdf(0.975)


class Aggregate:
    """A score that is computed from all samples together: `function(*columns)`.

    Each column has one item for each sample, such as its label or the model's answer. The function is called again on
    samples that are drawn with replacement. The draws are seeded, so two models are resampled alike.
    """

    def __init__(self, function: Callable[..., Any], *columns: Sequence[Any]) -> None:
        lengths = {len(column) for column in columns}
        if len(lengths) != 1 or 0 in lengths:
            raise ValueError("An Aggregate needs one or more columns, each with one item for every sample.")
        self._function, self._columns = function, columns
        self.samples = lengths.pop()

    @cached_property
    def value(self) -> float:
        """The score on the samples as they are."""
        return float(self._function(*self._columns))

    @cached_property
    def resampled(self) -> list[float]:
        """The score on each draw. It is NaN where the function refuses a draw, as AUC does one of a single class."""
        generator, deadline = np.random.default_rng(0), time.monotonic() + MOST_SECONDS
        scores: list[float] = []
        while len(scores) < (RESAMPLES if time.monotonic() < deadline else FEWEST_RESAMPLES):
            drawn = generator.integers(self.samples, size=self.samples)
            try:
                scores.append(float(self._function(*(_taken(column, drawn) for column in self._columns))))
            except (ValueError, ZeroDivisionError):
                scores.append(math.nan)
        return scores


@dataclass(frozen=True)
class StoredAggregate:
    """The figures of an Aggregate, as a cache keeps them."""

    value: float
    samples: int
    resampled: list[float]


def paired_bootstrap(
    before: Aggregate | StoredAggregate, after: Aggregate | StoredAggregate, full_scale: float
) -> Interval | None:
    """Return the change from one score to the other, with its 95% interval. None if they cannot be paired.

    Where no sample differs, every draw gives the same change, which would pass for certainty. So the interval also
    allows for one sample that is lost and one that is gained, as top-1's does. `full_scale` is what all samples weigh.
    """
    if before.samples != after.samples:
        return None
    changes = np.array([two - one for one, two in zip(before.resampled, after.resampled, strict=False)])
    usable = changes[np.isfinite(changes)]
    change = after.value - before.value
    if len(usable) < len(changes) / 2 or not math.isfinite(change):
        return None
    low, high = np.quantile(usable, [0.025, 0.975])
    by_count = full_scale * _Z * math.sqrt(2) / (before.samples + 2)
    below, above = math.hypot(max(change - low, 0), by_count), math.hypot(max(high - change, 0), by_count)
    return Interval(change, change - below, change + above)


def _taken(column: Any, indices: Any) -> Any:
    if hasattr(column, "iloc"):  # pandas would take the indices for labels.
        return column.iloc[indices]
    return column[indices] if hasattr(column, "shape") else [column[index] for index in indices.tolist()]
