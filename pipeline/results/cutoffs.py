"""What lets a job stop scoring a model that a search has no more use for."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Cutoffs:
    """They decide how many held-out samples are scored, and nothing else."""

    least_speedup: float = 0.0  # with an interval below this, none is
    most_loss: float = math.inf  # in points; once the loss is surely more, no further one is
