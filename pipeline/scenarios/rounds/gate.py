"""Measuring on until a gate can tell."""

from dataclasses import replace

from pipeline.core import progress
from pipeline.core.results.result import Gate
from pipeline.core.stats.verdict import gate
from pipeline.scenarios.rounds.together import Rounds
from pipeline.workload import Workload

# Each further look is another chance of a wrong call, so there are few: the budget times these.
EXTENSIONS = (1, 2, 4)


def decide_gate(rounds: Rounds, baseline: Workload, final: Workload, tolerance: float) -> Gate:
    """The gate's outcome, after taking further rounds for as long as it is undecided and EXTENSIONS allow."""
    first = rounds.settings
    for times in EXTENSIONS:
        if gate(rounds.speedup(baseline, final), tolerance) != "undecided":
            break
        progress.report("timing on, to decide the gate")
        rounds.settings = replace(first, max_seconds=times * first.max_seconds, threshold=first.threshold / (2 * times))
        rounds.run((baseline, final))
        rounds.settings = first
    return gate(rounds.speedup(baseline, final), tolerance)
