"""What lets a job stop scoring a model that a search has no more use for."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Cutoffs:
    """They decide how many held-out samples are scored, and how long the highest rate is looked for."""

    least_speedup: float = 0.0  # with an interval below this, none is
    most_loss: float = math.inf  # in points; once the loss is surely more, no further one is
    seconds: float = math.inf  # no further run under load is begun that would end later than this into the job
