"""The decision that a command shows: the one stored with the sweep, unless the command is given other limits."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.core.errors import UserError
from pipeline.core.results.race import Race
from pipeline.core.results.result import Result
from pipeline.driver.cli.limit_flags import check_objective, has_limits, limit_words, limits_of, with_modifiers
from pipeline.driver.decision.decide import decide, up_to_date
from pipeline.driver.decision.limits import Limits, with_own_load
from pipeline.driver.decision.record import Decision
from pipeline.driver.report.cards import ExportCommand
from pipeline.driver.report.decided import Decided
from pipeline.driver.tracking.commands import export_commands
from pipeline.driver.tracking.reading import ALL, Reader, newest_sweep_with


@dataclass(frozen=True)
class Question:
    """Some sweeps' results, and the limits that they are to be judged by."""

    reader: Reader
    sweeps: Sequence[str]
    results: Sequence[Result]
    limits: Limits
    # This is the decision that was stored with the sweep. Several sweeps together have none.
    stored: Decision | None

    @classmethod
    def of(cls, args: argparse.Namespace, reader: Reader, sweeps: Sequence[str]) -> "Question":
        """Read the sweeps, and return the question that the command line asks of them."""
        results = reader.sweeps(sweeps)
        try:
            stored = reader.decision(sweeps[0]) if _is_single_sweep(sweeps) else None
        except UserError:
            if not has_limits(args):
                raise
            stored = None
        if stored and not has_limits(args):
            limits = with_modifiers(stored.limits, args)
        else:
            metrics = (metric for result in results for metric in result.metrics)
            limits = with_own_load(limits_of(args, metrics), results)
        check_objective(limits)
        return cls(reader, sweeps, results, limits, stored)

    def decided(self, more_races: Sequence[Race] = ()) -> Decided:
        """Return the answer, which takes these races into account beside the stored ones."""
        races = [*self.reader.races, *more_races]
        if self.stored and self.limits == self.stored.limits:
            decision = up_to_date(self.stored, self.results, races)
        else:
            decision = decide(self.results, races, self.limits, self.stored.search if self.stored else None)
        return Decided.of(decision, self.results, races)

    @property
    def export_command(self) -> ExportCommand:
        """A function that returns the command which exports a job under these same sweeps and limits."""
        usual = self.stored.limits if self.stored else with_own_load(Limits(), self.results)
        flags = [] if self.limits == usual else limit_words(self.limits)
        runs = [self.reader.runs[result.id] for result in self.results if result.id in self.reader.runs]
        # Without the flag, a run is judged in the newest sweep that reused it.
        if not _is_single_sweep(self.sweeps) or any(newest_sweep_with(run) != self.sweeps[0] for run in runs):
            flags += ["--sweep", ",".join(self.sweeps)]
        return export_commands(self.reader.store, self.reader.run_ids, flags)


def _is_single_sweep(sweeps: Sequence[str]) -> bool:
    return len(sweeps) == 1 and sweeps[0] != ALL
