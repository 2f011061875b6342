"""The limits that let a job stop early on a model that a search has no more use for."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Cutoffs:
    """Limits on how many held-out samples a job scores, and on how long it looks for the highest rate."""

    # If the speed-up's whole interval lies below this, no held-out sample is scored.
    least_speedup: float = 0.0
    # Scoring stops once the loss is surely more than this many points.
    most_loss: float = math.inf
    # No further run under load is begun if it would end more than this long after the job's start.
    seconds: float = math.inf
