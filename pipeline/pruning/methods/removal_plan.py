"""Which blocks go, and how many neurons each feed-forward layer loses: the least error for the time saved."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from pipeline.pruning.methods.channel_plan import OVERSHOOT


@dataclass(frozen=True)
class Part:
    """A block, or a feed-forward layer's neurons."""

    name: str
    weights: int
    cost: float  # the time that it takes, in any unit
    errors: dict[int, float]  # by how many of its units are gone, from the fewest; a block is one unit
    units: int = 1

    def holds(self, other: "Part") -> bool:
        return other.name.startswith(f"{self.name}.")


def plan_removal(parts: Sequence[Part], weights_to_remove: float) -> dict[str, int]:
    """The units to remove from each part. It stops short if nothing is left, or the next step is further off."""
    gone = dict.fromkeys((part.name for part in parts), 0)
    inner = {part.name: [other for other in parts if part.holds(other)] for part in parts}
    # By name and units gone, the next step; worked out once, as a wide layer has hundreds.
    following = {(part.name, now): then for part in parts for now, then in pairwise([0, *part.errors])}
    left = weights_to_remove
    while left > 0:
        steps = []
        for part in parts:
            if (then := following.get((part.name, gone[part.name]))) is None:
                continue
            share = (then - gone[part.name]) / part.units
            error = part.errors[then] - part.errors.get(gone[part.name], 0)
            weights, cost = share * part.weights, share * part.cost
            for other in inner[part.name]:  # a block saves and costs only what narrowing has not already
                error -= other.errors.get(gone[other.name], 0)
                weights -= gone[other.name] / other.units * other.weights
                cost -= gone[other.name] / other.units * other.cost
            is_too_much = weights - left > OVERSHOOT * weights_to_remove
            steps.append((is_too_much, error / max(cost, 1e-6 * part.cost, 1e-30), weights, part.name, then))
        if not steps:
            break
        _, _, weights, name, then = min(steps)
        if weights > 2 * left and any(gone.values()):  # stopping here comes nearer
            break
        gone[name], left = then, left - weights
        for other in inner[name]:
            gone[other.name] = 0
            parts = [part for part in parts if part is not other]
    return {name: units for name, units in gone.items() if units}
