"""Plans how many channels each group loses, so that a given share of the weights is removed."""

import math
from collections import defaultdict
from collections.abc import Sequence

from torch import nn

from pipeline.models.layers import prunable_weights
from pipeline.pruning.methods.channel_groups import Group

# A step that would remove this much more than was asked gives way to finer ones, if there are any.
OVERSHOOT = 0.03
# Fast attention kernels want each head's width to be a multiple of this.
HEAD_MULTIPLE = 8


def search(groups: Sequence[Group], weights_to_remove: float, round_to: int) -> tuple[dict[str, int], float]:
    """Return how many channels to remove from each group, by its root, and their share of all the groups' channels.

    Every group narrows by the same ratio, as nearly as rounding allows. The ratio rises one rounded
    step of one group at a time, and stops at the first step that removes enough.
    """
    steps = []
    for group in groups:
        unit = _rounding_unit(group, round_to)
        for left in range((group.size - 1) // unit * unit, 0, -unit):
            # A step is due at the ratio from which `left` is the nearest rounded size.
            steps.append((1 - (left + unit / 2) / group.size, group.root, group.size - left))
    sizes = {}
    for group in groups:
        for member in group.members:
            sizes[member.name] = sum(weight.numel() for weight in prunable_weights(member.layer).values())
    counts: dict[str, int] = {}
    too_far = []
    for _, root, count in sorted(steps):
        proposed = counts | {root: count}
        removed = _weights_removed(groups, proposed, sizes)
        if removed > (1 + OVERSHOOT) * weights_to_remove:
            too_far.append((removed, proposed))
            continue
        counts = proposed
        if removed >= weights_to_remove:
            break
    else:
        if too_far:
            counts = min(too_far, key=lambda option: option[0])[1]
    return counts, sum(counts.values()) / max(sum(group.size for group in groups), 1)


def _rounding_unit(group: Group, round_to: int) -> int:
    """Return the number that the group's remaining width must be a multiple of."""
    has_heads = any(isinstance(member.layer, nn.MultiheadAttention) for member in group.members)
    # Fast attention kernels want each head's width rounded, not only their sum.
    return math.lcm(group.sections * (math.gcd(round_to, HEAD_MULTIPLE) if has_heads else 1), round_to)


def _weights_removed(groups: Sequence[Group], counts: dict[str, int], sizes: dict[str, int]) -> float:
    """Return how many weights are removed if each group loses its `counts`. `sizes` has each layer's weights."""
    # For each layer, this holds the share of its inputs (under True) and of its outputs (under False) that is lost.
    lost: dict[str, dict[bool, float]] = defaultdict(lambda: {True: 0.0, False: 0.0})
    for group in groups:
        ratio = counts.get(group.root, 0) / group.size
        for member in group.members:
            layer = member.layer
            if isinstance(layer, nn.MultiheadAttention):
                lost[member.name] = {True: ratio, False: ratio}
            elif member.is_depthwise:
                lost[member.name][False] = ratio
            else:
                width = layer.weight.shape[member.axis] * (getattr(layer, "groups", 1) if member.axis else 1)
                lost[member.name][member.is_input] += ratio * len(member.positions) / width
    return sum(sizes[name] * (1 - (1 - sides[True]) * (1 - sides[False])) for name, sides in lost.items())
