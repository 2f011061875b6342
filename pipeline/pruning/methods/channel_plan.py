"""How many channels each group loses, so that a given share of the weights goes."""

import math
from collections import defaultdict
from collections.abc import Sequence

from torch import nn

from pipeline.models.layers import prunable_weights
from pipeline.pruning.methods.channel_groups import Group

# A step that would remove this much more than was asked gives way to finer ones, if there are any.
OVERSHOOT = 0.03
HEAD_MULTIPLE = 8


def search(groups: Sequence[Group], weights_to_remove: float, round_to: int) -> tuple[dict[str, int], float]:
    """Channels to remove by group, and the channel ratio that they come to.

    Every group narrows by the same ratio, as nearly as rounding allows. The ratio rises one rounded
    step of one group at a time, and stops at the first step that removes enough.
    """
    steps = []
    for group in groups:
        unit = _unit(group, round_to)
        for left in range((group.size - 1) // unit * unit, 0, -unit):
            # A size is due when it is the nearest one to the ratio's.
            steps.append((1 - (left + unit / 2) / group.size, group.root, group.size - left))
    sizes = {m.name: sum(w.numel() for w in prunable_weights(m.layer).values()) for g in groups for m in g.members}
    counts: dict[str, int] = {}
    too_far = []
    for _, root, count in sorted(steps):
        removed = _weights_removed(groups, trial := counts | {root: count}, sizes)
        if removed > (1 + OVERSHOOT) * weights_to_remove:
            too_far.append((removed, trial))
            continue
        counts = trial
        if removed >= weights_to_remove:
            break
    else:
        if too_far:
            counts = min(too_far, key=lambda option: option[0])[1]
    return counts, sum(counts.values()) / max(sum(group.size for group in groups), 1)


def _unit(group: Group, round_to: int) -> int:
    has_heads = any(isinstance(member.layer, nn.MultiheadAttention) for member in group.members)
    # Fast attention kernels want each head's width rounded, not only their sum.
    return math.lcm(group.sections * (math.gcd(round_to, HEAD_MULTIPLE) if has_heads else 1), round_to)


def _weights_removed(groups: Sequence[Group], counts: dict[str, int], sizes: dict[str, int]) -> float:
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
