"""A search's time: how much is left, and about how long its steps will take."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from pipeline.core.results.profile import Profile
from pipeline.driver.search.space import Values

OUT_OF_TIME = "The search had no more time for it. Raise --minutes."
# A trial's timed rounds get this share of the search's time. A race takes twice as long.
ROUNDS_SHARE = 1 / 120
# The rounds get at least this many seconds, so that a short search still has times to compare.
SHORTEST_ROUNDS = 1.0
# The rounds get at most this many seconds, so that a long search spends its time on more trials.
LONGEST_ROUNDS = 6.0
# Rounds and their warm-up call a workload at least this often.
FEWEST_CALLS = 10
# Among others in a batch, an answer takes about this share of its time alone.
BATCHED_ANSWER = 0.3
# Each answer has many tokens, so this many give a narrow interval.
FEWEST_ANSWERS = 32
# It takes about this long to start a job and to store its result.
JOB_SECONDS = 1.5
# An export's check starts Python and imports an engine, and perhaps transformers.
CHECK_SECONDS = 9
# No more samples than this are held out, since most lossy trials have to answer all of them.
MOST_HELD_OUT = 500
# Where the held-out samples stand in for data.eval, it takes about this many to show that a loss is small.
HELD_OUT_TO_JUDGE = 200
# For a percentile, a trial may take more calls than its rounds would, for up to this share of the time.
PERCENTILE_SHARE = 0.05
# Beside an engine with threads of its own, each round also waits this long for them to stop spinning.
LEAD_IN_SECONDS = 0.045
# The unoptimised model may take this share of the time to answer the held-out samples.
HOLDOUT_SHARE = 0.04
# The unoptimised model may take this share of the time to answer the samples of data.eval.
EVALUATION_SHARE = 0.3


@dataclass(frozen=True)
class Budget:
    """The time that a search has, and estimates of what its work takes.

    The estimates err on the long side, since finishing early costs little.
    """

    seconds: float
    profile: Profile
    started: float
    given_holdout: int | None = None
    clock: Callable[[], float] = time.monotonic
    # This much time is kept for the trials under load, which take the place of the race.
    load_seconds: float = 0.0

    @property
    def left(self) -> float:
        """The seconds that the search has left."""
        return self.seconds - (self.clock() - self.started)

    @property
    def rounds_seconds(self) -> float:
        """The seconds that one trial may spend on its timed rounds."""
        return round(min(max(ROUNDS_SHARE * self.seconds, SHORTEST_ROUNDS), LONGEST_ROUNDS), 1)

    @property
    def holdout(self) -> int:
        """The number of calibration samples that are held out, to screen trials on."""
        if self.given_holdout is not None:
            return self.given_holdout
        affordable = max(int(HOLDOUT_SHARE * self.seconds / self.profile.sample_seconds), 32)
        samples = self.profile.calibration_samples
        if not (self.profile.eval_samples or self.profile.own_evaluation_seconds):
            return max(min(samples // 4, MOST_HELD_OUT, affordable), min(samples // 2, HELD_OUT_TO_JUDGE))
        return min(samples // 4, MOST_HELD_OUT, affordable)

    def affordable_calls(self, values: Values) -> int:
        """Return how many calls a trial with these values has the time for, if a percentile is to be judged."""
        lead_in = 0 if values.get("runtime", "eager") == "eager" else LEAD_IN_SECONDS
        round_seconds = (1 + 2 * values["batch_size"]) * self.profile.sample_seconds + lead_in
        return int(PERCENTILE_SHARE * self.seconds / round_seconds)

    @property
    def most_eval_samples(self) -> int:
        """The number of evaluation samples that there is time to score, but at least enough to tell something."""
        fewest = FEWEST_ANSWERS if self.profile.generates else 300
        return max(int(EVALUATION_SHARE * self.seconds / self.profile.sample_seconds), fewest)

    def timing(self, batch_size: int = 1) -> float:
        """Return the seconds that it takes to time a trial whose conversion is in the cache."""
        calls = FEWEST_CALLS * 1.5 * (1 + batch_size) * self.profile.sample_seconds
        if self.profile.generates:
            calls = (
                FEWEST_CALLS * (1 + BATCHED_ANSWER * (batch_size - 1) + (batch_size > 1)) * self.profile.sample_seconds
            )
        return JOB_SECONDS + 2 * self.profile.build_seconds + max(self.rounds_seconds, calls)

    def is_worth_starting(self, seconds: float, batch_size: int) -> bool:
        """Return whether a trial may well end in that time. The time of long answers is known best."""
        return seconds > self.timing(batch_size) * (1 if self.profile.generates else 0.5)

    def scoring(self, batch_size: int, speedup: float, with_reference: bool, sample_seconds: float) -> float:
        """Return the seconds that it takes to time a trial and to score it on the evaluation data.

        `with_reference` says that the unoptimised model has not been scored yet. It takes `sample_seconds` a sample.
        """
        profile = self.profile
        unoptimised_seconds = profile.own_evaluation_seconds or 1.2 * sample_seconds * profile.eval_samples
        unoptimised_passes = 1.2 / speedup
        if with_reference and not profile.own_evaluation_seconds:
            unoptimised_passes += BATCHED_ANSWER if profile.generates else 1
        return self.timing(batch_size) + unoptimised_seconds * unoptimised_passes

    def race(self, batch_size: int) -> float:
        """Return the seconds for a race of two jobs and the unoptimised model, or for the trials under load."""
        if self.load_seconds:
            return self.load_seconds
        # The original's slow answers are seldom part of a race.
        calls = FEWEST_CALLS * (0.5 if self.profile.generates else 1.5) * batch_size * self.profile.sample_seconds
        return JOB_SECONDS + 6 * self.profile.build_seconds + max(2 * self.rounds_seconds, calls)

    def export(self, batch_size: int) -> float:
        """Return the seconds that it takes to export and check the winner, and to write the report."""
        calls = FEWEST_CALLS * batch_size * self.profile.sample_seconds
        # The export is checked, and then timed against the original.
        timing = calls if self.profile.generates else calls + max(2 * calls, self.rounds_seconds)
        return CHECK_SECONDS + 4 * self.profile.build_seconds + timing
