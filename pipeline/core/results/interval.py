"""An estimate with its uncertainty."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Interval:
    """An estimate with its 95% interval."""

    estimate: float
    low: float
    high: float

    def times(self, factor: float) -> "Interval":
        """Return the interval of the figure multiplied by a number, which may be negative."""
        low, high = sorted((factor * self.low, factor * self.high))
        # Adding 0.0 turns -0.0 into 0.0.
        return Interval(factor * self.estimate + 0.0, low + 0.0, high + 0.0)

    def figures(self, name: str) -> dict[str, float]:
        """Return it as three metrics: `name`, `name_low` and `name_high`."""
        return {name: self.estimate, f"{name}_low": self.low, f"{name}_high": self.high}
