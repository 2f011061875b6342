"""An estimate with its uncertainty."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Interval:
    """An estimate with its 95% interval."""

    estimate: float
    low: float
    high: float
