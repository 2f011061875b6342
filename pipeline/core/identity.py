"""What a figure belongs to. The cache, resuming and export all decide by this whether it may be used again.

A list of what to hash will always miss something, so an identity also holds how the model and data behaved.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Sketch:
    """A few numbers that change whenever a tensor does, but not with the rounding of another kernel."""

    size: int
    norm: float
    projections: tuple[float, ...]  # on seeded random directions
    tolerance: float  # as a share of the norm

    def matches(self, other: "Sketch") -> bool:
        """Whether both can be of the same tensor."""
        pairs = zip((self.norm, *self.projections), (other.norm, *other.projections), strict=False)
        return self.size == other.size and all(abs(a - b) <= self.tolerance * self.norm for a, b in pairs)


@dataclass(frozen=True)
class Identity:
    """Hashes and behaviour, each under the name of what it is of. The first word of a name is shown to users."""

    hashes: dict[str, str] = field(default_factory=dict)
    behaviour: dict[str, list[Sketch]] = field(default_factory=dict)

    def __or__(self, other: "Identity") -> "Identity":
        return Identity(self.hashes | other.hashes, self.behaviour | other.behaviour)

    def changes(self, other: "Identity") -> list[str]:
        """The parts that both have, and that differ. Empty if one may stand for the other."""
        differ = [name for name, value in self.hashes.items() if other.hashes.get(name, value) != value]
        for name, ours in self.behaviour.items():
            theirs = other.behaviour.get(name, ours)
            if len(ours) != len(theirs) or not all(map(Sketch.matches, ours, theirs)):
                differ.append(name)
        return list(dict.fromkeys(name.partition(" ")[0] for name in differ))


def as_baseline(identity: Identity) -> Identity:
    """The behaviour of the gate's other version, under names that leave room for this version's."""
    return Identity(behaviour={f"baseline {name}": found for name, found in identity.behaviour.items()})
