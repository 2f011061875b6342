"""The identity of the model and data that a figure belongs to.

The cache, resuming and export all use it to decide whether earlier work may be reused. A list of what to hash will
always miss something, so an identity also holds how the model and data behaved.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Sketch:
    """A few numbers that change whenever a tensor does, but not with the rounding of another kernel."""

    size: int
    norm: float
    # These are the tensor's projections on seeded random directions.
    projections: tuple[float, ...]
    # Two sketches match if their numbers differ by no more than this share of the norm.
    tolerance: float

    def matches(self, other: "Sketch") -> bool:
        """Return whether both sketches can come from the same tensor."""
        pairs = zip((self.norm, *self.projections), (other.norm, *other.projections), strict=False)
        return self.size == other.size and all(
            abs(ours - theirs) <= self.tolerance * self.norm for ours, theirs in pairs
        )


@dataclass(frozen=True)
class Identity:
    """Hashes and sketches of behaviour, each named after the part that it describes.

    The first word of a name is shown to users.
    """

    hashes: dict[str, str] = field(default_factory=dict)
    behaviour: dict[str, list[Sketch]] = field(default_factory=dict)

    def __or__(self, other: "Identity") -> "Identity":
        return Identity(self.hashes | other.hashes, self.behaviour | other.behaviour)

    def changes(self, other: "Identity") -> list[str]:
        """Return the first word of each part that both identities have, and in which they differ.

        An empty list means that one may stand for the other.
        """
        changed = [name for name, value in self.hashes.items() if other.hashes.get(name, value) != value]
        for name, ours in self.behaviour.items():
            theirs = other.behaviour.get(name, ours)
            if len(ours) != len(theirs) or not all(map(Sketch.matches, ours, theirs)):
                changed.append(name)
        return list(dict.fromkeys(name.partition(" ")[0] for name in changed))


def as_baseline(identity: Identity) -> Identity:
    """Return the behaviour of the gate's baseline, under names that do not clash with those of the job's own model."""
    return Identity(behaviour={f"baseline {name}": sketches for name, sketches in identity.behaviour.items()})
