"""Name the best configuration that meets your limits on each machine, and say why the others lost."""

import argparse
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from pipeline.core.errors import UserError
from pipeline.core.results.race import Race, write_race
from pipeline.core.results.result import Result
from pipeline.core.stats.location import calls_needed
from pipeline.driver.analysis.configuration import Configuration
from pipeline.driver.analysis.standings import configurations_by_machine
from pipeline.driver.cli import exit_codes, options
from pipeline.driver.cli.deciding import Question
from pipeline.driver.cli.display import Display, out, warn
from pipeline.driver.cli.limit_flags import add_limit_flags, check_limit_flags, limit_words
from pipeline.driver.decision.races import confirming_races
from pipeline.driver.decision.record import DECISION_FILE
from pipeline.driver.processes.workers import fork_server
from pipeline.driver.report.advice import decision_json, left_out, print_advice
from pipeline.driver.report.decided import Decided
from pipeline.driver.study.races import RacePlan, run_race
from pipeline.driver.tracking.job_tags import log_race
from pipeline.driver.tracking.reading import newest_sweep_with
from pipeline.driver.tracking.summary import sum_up_again

# The user is told beforehand of a race that takes longer than this.
LONG_RACE_SECONDS = 15


def main(arguments: list[str]) -> int:
    """Print the decision on each machine, and return the exit code, which is 3 if no machine has a winner."""
    args = _parse(arguments)
    with fork_server() if args.confirm else nullcontext():
        reader = options.reader_for(args)
        question = Question.of(args, reader, options.sweeps_of(args, reader))
        races = _race_best_jobs(question) if args.confirm else []
    _store_races(question, races)
    decided = question.decided(races)
    if args.json:
        options.print_json(decision_json(decided, question.sweeps, reader.run_ids))
    else:
        _print_decision(question, decided)
    return exit_codes.DONE if any(on.winner for on in decided.decision.machines) else exit_codes.NOT_GOOD_ENOUGH


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = options.command_parser("recommend", __doc__)
    add_limit_flags(parser)
    parser.add_argument("--confirm", action="store_true", help="time the best jobs again, side by side")
    options.add_reading_flags(parser)
    args = parser.parse_args(arguments)
    check_limit_flags(args)
    return args


def _print_decision(question: Question, decided: Decided) -> None:
    """Print each machine's advice with the command that exports its winner, and what the figures leave out."""
    limits = decided.decision.limits
    for on in decided.decision.machines:
        out.print(f"On {on.machine}, by {limits.ranks_by}, with {' '.join(limit_words(limits))}", style="bold")
        print_advice(out, decided, on)
        if on.winner:
            out.print(f"Next: {question.export_command(decided.result(on.winner.result_id))}\n", soft_wrap=True)
    if decided.decision.machines:
        out.print(left_out(limits))
    else:
        sweeps = ", ".join(question.sweeps)
        out.print(f"No job of sweep {sweeps} measured anything. Choose another, as with --sweep previous.")


def _race_best_jobs(question: Question) -> list[Race]:
    """Race the best jobs of each machine, where they can be timed again on this one, and return the races."""
    if question.limits.rate:
        raise UserError("--confirm races single calls, which tests no rate. Drop it, and sweep 'repeat=range(3)'.")
    display = Display()
    races: list[Race] = []
    for machine in configurations_by_machine(question.results):
        try:
            races += _races_on(machine, question, display)
        finally:
            display.clear()
    return races


def _races_on(machine: str, question: Question, display: Display) -> list[Race]:
    """Run and return the races that confirm one machine's best jobs. Return none if no race gave any timing."""
    percentile = question.limits.percentile
    calls = calls_needed(percentile) if percentile else 0
    races: list[Race] = []

    def configurations() -> Sequence[Configuration]:
        return configurations_by_machine(question.results, [*question.reader.races, *races])[machine]

    try:
        for to_race in confirming_races(configurations, question.limits):
            seconds = calls * sum(configuration.rough_latency_ms() for configuration in to_race) / 1000
            duration = f", for at least {seconds:.0f} s" if seconds > LONG_RACE_SECONDS else ""
            display.say(f"Timing {len(to_race)} {'job' if len(to_race) == 1 else 'jobs'} again{duration}")
            plan = RacePlan(results=[configuration.result for configuration in to_race], min_calls=calls, confirms=True)
            races.append(run_race(plan, display.step))
        if races and not any(race.timings for race in races):
            raise UserError(str(races[0].entrants[0].reason))
    except UserError as error:
        display.warn(f"The best jobs of {machine} cannot be timed again here. {error}")
    return races if any(race.timings for race in races) else []


def _store_races(question: Question, races: Sequence[Race]) -> None:
    """Store the races, and decide the raced jobs' sweeps again, each by its own limits and in its folder too."""
    reader = question.reader
    raced_runs = [reader.runs[entrant.result_id] for race in races for entrant in race.entrants]
    try:
        for race in races:
            log_race(reader.store, race, reader.runs)
        for sweep in dict.fromkeys(map(newest_sweep_with, raced_runs)):
            folder = _folder_of(sweep, question.results)
            if folder:
                for race in races:
                    write_race(race, folder)
            sum_up_again(reader.store, sweep, warn, folder=folder)
    except (UserError, OSError) as error:
        warn(f"The race could not be stored. {error}")


def _folder_of(sweep: str, results: Sequence[Result]) -> Path | None:
    """Return the sweep's folder, if it is still where a sweep is put by default."""
    starts = dict.fromkeys(Path(result.settings["start_folder"]) for result in results)
    folders = (start / parent / sweep for start in starts for parent in ("multirun", "outputs"))
    return next((folder for folder in folders if (folder / DECISION_FILE).is_file()), None)
