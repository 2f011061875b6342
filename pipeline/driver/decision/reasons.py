"""Why a job did not win, and what doubts remain about one that did: each a code with its numbers.

report/sentences.py turns them into words. Their names and fields are stored in decision.json.
"""

import re
from typing import Literal

from msgspec import Struct

from pipeline.core.results.interval import Interval
from pipeline.core.results.load import LoadRun
from pipeline.core.results.metrics import Metric
from pipeline.core.results.result import ClassCount, Finding
from pipeline.core.results.scores import Score
from pipeline.driver.decision.limits import Objective, Rate

Figure = Literal["latency", "percentile", "memory", "throughput", "first_token", "token_rate"]


def _code(class_name: str) -> str:
    """Return the class's name in snake case, which is the code that is stored."""
    return re.sub(r"(?<!^)(?=[A-Z])", "_", class_name).lower()


class _Coded(Struct, frozen=True, tag_field="code", tag=_code):
    """A reason or a doubt, which is stored with its class's code."""


class Uncalibrated(_Coded, frozen=True):
    """Its int8 was calibrated on random inputs."""


class OutputsNotFinite(_Coded, frozen=True):
    """Its outputs hold NaN or infinity."""


class ImplausiblyFast(_Coded, frozen=True):
    """Its calls are too quick to have done the model's work."""


class NotScored(_Coded, frozen=True):
    """A search only screened it, perhaps on held-out samples."""

    holdout_points: float | None = None
    holdout_samples: int | None = None


class LossUnknown(_Coded, frozen=True):
    """It changes the model, and nothing measured this metric, or any."""

    metric: str | None = None


class OriginalUnfinished(_Coded, frozen=True):
    """Its input is resized, and no job at the original's size finished to compare it with."""


class SeenByFit(_Coded, frozen=True):
    """It was fitted to the samples that would score it."""


class ScoreNotFinite(_Coded, frozen=True):
    """A metric of the user's own was NaN or infinite."""

    metric: str


class DropOverLimit(_Coded, frozen=True):
    """The measured drop is over its limit, which is in the metric's unit."""

    score: Score
    limit: float


class DropUncertain(_Coded, frozen=True):
    """The measured drop is within `limit`, but its interval reaches past `bound`."""

    score: Score
    limit: float
    bound: float
    samples_needed: int | None


class TooFewSamples(_Coded, frozen=True):
    """So few samples were scored that no interval on them can be trusted."""

    samples: int
    samples_needed: int


class ClassesLost(_Coded, frozen=True):
    """These classes surely lost over half of their right answers."""

    classes: list[ClassCount]


class TooManyChanges(_Coded, frozen=True):
    """A model that a search pruned changes more answers than it may, in percent."""

    changed: float
    limit: float


class LimitMissed(_Coded, frozen=True):
    """A figure of speed or memory misses its limit, by its estimate or only by its interval."""

    figure: Figure
    value: Interval
    limit: float
    percentile: float | None = None
    was_raced: bool = False


class FigureUnknown(_Coded, frozen=True):
    """A figure that a limit or the objective needs was not measured."""

    figure: Figure
    percentile: float | None = None


class NeverUnderLoad(_Coded, frozen=True):
    """A rate is asked for, and it never ran as a server."""

    rate: Rate


class RateMissed(_Coded, frozen=True):
    """This run missed the latency limit. `untried_rate` is set if the rate asked for is lower than the run's."""

    run: LoadRun
    limit_ms: float | None
    # This is set if the run's rate was past the server's capacity.
    capacity: float | None
    untried_rate: float | None = None


class RateNotReached(_Coded, frozen=True):
    """No run shows that it holds the rate. `highest` is the highest that it is known to hold, if any."""

    rate: Rate
    highest: float | None


class NotRebuilt(_Coded, frozen=True):
    """It could not be built again for a race, so it could not be exported either."""

    message: str


class TooBusy(_Coded, frozen=True):
    """Other work disturbed too many of its rounds."""


class Slower(_Coded, frozen=True):
    """The winner is `lead` times as good by the objective."""

    objective: Objective
    lead: float


class Tie(_Coded, frozen=True):
    """It cannot be told from the winner, or is too little faster to make up for being less simple."""

    # This is the winner's lead, which is under 1 if the winner was chosen for being simpler.
    lead: float


class SlowerThanOriginal(_Coded, frozen=True):
    """The winner is surely slower than the model as it was brought."""


class NothingFaster(_Coded, frozen=True):
    """A search found nothing within the limits that is surely faster than the original."""


class SlowedByOthers(_Coded, frozen=True):
    """Other work slowed all the rounds that its times come from."""


class NoInterval(_Coded, frozen=True):
    """Its drop has no interval."""


class BetterModel(_Coded, frozen=True):
    """The original of another swept model scores better than the winner's."""

    name: str
    metric: Metric
    theirs: float
    ours: float


class JobFinding(_Coded, frozen=True):
    """A finding of one of the winner's jobs."""

    finding: Finding


class RivalsUnmeasured(_Coded, frozen=True):
    """These could have won, but the machine was too busy to time them."""

    names: list[str]


class NotRaced(_Coded, frozen=True):
    """A search ended without timing its winner again."""


class NoCalibration(_Coded, frozen=True):
    """A search had no samples for the steps that learn from some."""


class OutOfTime(_Coded, frozen=True):
    """A search had no time for some trials of these steps."""

    steps: list[str]


Reason = (
    Uncalibrated
    | OutputsNotFinite
    | ImplausiblyFast
    | NotScored
    | LossUnknown
    | OriginalUnfinished
    | SeenByFit
    | ScoreNotFinite
    | DropOverLimit
    | DropUncertain
    | TooFewSamples
    | ClassesLost
    | TooManyChanges
    | LimitMissed
    | FigureUnknown
    | NeverUnderLoad
    | RateMissed
    | RateNotReached
    | NotRebuilt
    | TooBusy
    | Slower
    | Tie
)
Doubt = (
    DropUncertain
    | LossUnknown
    | NoInterval
    | SlowerThanOriginal
    | NothingFaster
    | SlowedByOthers
    | BetterModel
    | JobFinding
    | RivalsUnmeasured
    | NotRaced
    | OutOfTime
    | NoCalibration
)
