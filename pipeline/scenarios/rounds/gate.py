"""Taking further rounds until the comparison with a baseline passes or fails."""

from dataclasses import replace

from pipeline.core import progress
from pipeline.core.results.result import Gate
from pipeline.core.stats.verdict import gate
from pipeline.scenarios.rounds.together import Rounds
from pipeline.workload import Workload

# Each extension gets this multiple of the time budget. There are few, since each is another chance of a wrong call.
EXTENSIONS = (1, 2, 4)


def decide_gate(rounds: Rounds, baseline: Workload, final: Workload, tolerance: float) -> Gate:
    """Return the gate's outcome, after taking further rounds for as long as it is undecided and EXTENSIONS allow."""
    original = rounds.settings
    for multiple in EXTENSIONS:
        if gate(rounds.speedup(baseline, final), tolerance) != "undecided":
            break
        progress.report("timing on, to decide the gate")
        rounds.settings = replace(
            original, max_seconds=multiple * original.max_seconds, threshold=original.threshold / (2 * multiple)
        )
        rounds.run((baseline, final))
        rounds.settings = original
    return gate(rounds.speedup(baseline, final), tolerance)
