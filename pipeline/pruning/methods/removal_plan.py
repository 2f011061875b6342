"""Plans which blocks and how many feed-forward neurons to remove, for the least error per time saved."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from pipeline.pruning.methods.channel_plan import OVERSHOOT


@dataclass(frozen=True)
class Part:
    """A block, or a feed-forward layer's neurons."""

    name: str
    weights: int
    # This is the time that the part takes, in any unit.
    cost: float
    # The keys are numbers of removed units, in rising order. A unit is a neuron, or a whole block.
    errors: dict[int, float]
    units: int = 1

    def holds(self, other: "Part") -> bool:
        """Return whether the other part lies inside this one."""
        return other.name.startswith(f"{self.name}.")


def plan_removal(parts: Sequence[Part], weights_to_remove: float) -> dict[str, int]:
    """Return how many units to remove from each part, by its name.

    The plan stops short if nothing is left to remove, or if the next step would end further from the target.
    """
    gone = dict.fromkeys((part.name for part in parts), 0)
    inner = {part.name: [other for other in parts if part.holds(other)] for part in parts}
    # This maps a part's name and its removed units to the next step. It is built once, as a wide layer has hundreds.
    following = {}
    for part in parts:
        for now, after in pairwise([0, *part.errors]):
            following[part.name, now] = after
    left = weights_to_remove
    while left > 0:
        steps = []
        for part in parts:
            then = following.get((part.name, gone[part.name]))
            if then is None:
                continue
            share = (then - gone[part.name]) / part.units
            error = part.errors[then] - part.errors.get(gone[part.name], 0)
            weights = share * part.weights
            cost = share * part.cost
            # A block saves and costs only what narrowing the layers inside it has not already.
            for other in inner[part.name]:
                error -= other.errors.get(gone[other.name], 0)
                weights -= gone[other.name] / other.units * other.weights
                cost -= gone[other.name] / other.units * other.cost
            is_too_much = weights - left > OVERSHOOT * weights_to_remove
            steps.append((is_too_much, error / max(cost, 1e-6 * part.cost, 1e-30), weights, part.name, then))
        if not steps:
            break
        _, _, weights, name, then = min(steps)
        if weights > 2 * left and any(gone.values()):
            # Stopping here comes nearer to the target.
            break
        gone[name] = then
        left -= weights
        for other in inner[name]:
            gone[other.name] = 0
            parts = [part for part in parts if part is not other]
    return {name: units for name, units in gone.items() if units}
