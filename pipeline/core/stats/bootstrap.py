"""Metrics that are not a mean over samples, such as F1, and the paired bootstrap for an interval on their change."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.core.results.interval import Interval

RESAMPLES = 1000
# A slow metric is resampled only this often, once it has taken MOST_SECONDS.
FEWEST_RESAMPLES = 200
MOST_SECONDS = 30.0
# A 95% interval reaches this many standard errors to either side.
_Z = NormalDist().inv_cdf(0.975)


class Aggregate:
    """A score that is computed from all samples together: `function(*columns)`.

    Each column has one item for each sample, such as its label or the model's answer. The function is called again on
    samples that are drawn with replacement. The draws are seeded, so two models are resampled alike.
    """

    def __init__(self, function: Callable[..., Any], *columns: Sequence[Any] | NDArray[Any]) -> None:
        lengths = {len(column) for column in columns}
        if len(lengths) != 1 or 0 in lengths:
            raise ValueError("An Aggregate needs one or more columns, each with one item for every sample.")
        self._function = function
        self._columns = columns
        self.samples = lengths.pop()

    @cached_property
    def value(self) -> float:
        """The score on the samples as they are."""
        return float(self._function(*self._columns))

    @cached_property
    def resampled(self) -> list[float]:
        """The score on each draw. It is NaN where the function refuses a draw, as AUC does one of a single class."""
        generator = np.random.default_rng(0)
        deadline = time.monotonic() + MOST_SECONDS
        scores: list[float] = []
        while len(scores) < (RESAMPLES if time.monotonic() < deadline else FEWEST_RESAMPLES):
            drawn = generator.integers(self.samples, size=self.samples)
            try:
                scores.append(float(self._function(*(_items_at(column, drawn) for column in self._columns))))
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
    before: Aggregate | StoredAggregate,
    after: Aggregate | StoredAggregate,
    full_scale: float,
    telling: int | None = None,
) -> Interval | None:
    """Return the change from one score to the other, with its 95% interval, or None if they cannot be paired.

    Where no sample differs, every draw gives the same change, which would pass for certainty. So the interval also
    allows for one sample that is lost and one that is gained, as top-1's does. `full_scale` is what all samples weigh.
    If only some samples bear on the score, as those with an entity do on F1, `telling` counts them.
    """
    if before.samples != after.samples:
        return None
    changes = np.array([new - old for old, new in zip(before.resampled, after.resampled, strict=False)])
    usable = changes[np.isfinite(changes)]
    change = after.value - before.value
    if len(usable) < len(changes) / 2 or not math.isfinite(change):
        return None
    low, high = np.quantile(usable, [0.025, 0.975])
    one_sample_error = full_scale * _Z * math.sqrt(2) / ((before.samples if telling is None else telling) + 2)
    below = math.hypot(max(change - low, 0), one_sample_error)
    above = math.hypot(max(high - change, 0), one_sample_error)
    return Interval(change, change - below, change + above)


def _items_at(column: Any, indices: Any) -> Any:
    """Return the items at these positions of a column, which may be a pandas series, an array or a plain sequence."""
    if hasattr(column, "iloc"):  # pandas would take the indices for labels.
        return column.iloc[indices]
    if hasattr(column, "shape"):
        return column[indices]
    return [column[index] for index in indices.tolist()]
