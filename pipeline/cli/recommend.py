"""Name the best configuration that meets your limits on each machine, and say why the others lost."""

import argparse
from collections.abc import Sequence
from contextlib import nullcontext

from pipeline.analysis.candidates import Candidate
from pipeline.analysis.limits import Limits, with_own_load
from pipeline.analysis.recommend import Advice, Objective, confirm, recommend
from pipeline.analysis.standings import standings_of
from pipeline.cli import exit_codes, options
from pipeline.cli.display import Display, out, warn
from pipeline.cli.limit_flags import add_limit_flags, check_limit_flags, limits_json, limits_of, objective_of
from pipeline.errors import UserError
from pipeline.processes.workers import fork_server
from pipeline.report.advice import advice_json, left_out, print_advice
from pipeline.report.flat import race_summary
from pipeline.results.race import Race
from pipeline.results.result import Result
from pipeline.stats.location import calls_needed
from pipeline.study.races import Heat, run_race
from pipeline.tracking.commands import export_commands
from pipeline.tracking.reading import ALL, Reader
from pipeline.tracking.standings import log_race, log_standings


def main(arguments: list[str]) -> int:
    """Print the advice for each machine. Returns 3 if nothing meets the limits on any."""
    args = _parse(arguments)
    with fork_server() if args.confirm else nullcontext():
        reader = options.reader_for(args)
        sweeps = options.sweeps_of(args, reader)
        results = reader.sweeps(sweeps)
        limits = limits_of(args, (name for result in results for name in result.figures))
        limits = with_own_load(limits, results)
        if limits.rate and args.confirm:
            raise UserError("--confirm races single calls, which tests no rate. Drop it, and sweep 'repeat=range(3)'.")
        objective = objective_of(args, limits)
        standings = standings_of(results, reader.races)
        races = list(standings.races)
        by_machine = {
            name: _confirmed(name, here, limits, objective, races)
            if args.confirm
            else recommend(here, limits, objective)
            for name, here in standings.machines.items()
        }
    if len(races) > len(standings.races):
        _keep(reader, results, races, is_one_sweep=len(sweeps) == 1 and sweeps != [ALL])

    if args.json:
        machines = [{"machine": name} | advice_json(advice, reader.run_ids) for name, advice in by_machine.items()]
        options.print_json(
            {
                "sweeps": sweeps,
                "limits": limits_json(limits),
                "objective": objective,
                "machines": machines,
                "races": [race_summary(race) for race in races],
                "left_out": left_out(limits),
            }
        )
    else:
        for name, advice in by_machine.items():
            out.print(f"On {name}, by {objective}", style="bold")
            print_advice(out, advice, races)
            if advice.shipped and not advice.warning:
                out.print(f"Next: {export_commands(reader.store, reader.run_ids)(advice.shipped)}\n", soft_wrap=True)
        nothing = f"No job of sweep {', '.join(sweeps)} measured anything. Choose another, as with --sweep previous."
        out.print(left_out(limits) if by_machine else nothing)
    return exit_codes.DONE if any(advice.best for advice in by_machine.values()) else exit_codes.NOT_GOOD_ENOUGH


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = options.command_parser("recommend", __doc__)
    add_limit_flags(parser)
    parser.add_argument("--confirm", action="store_true", help="race the finalists: time them again, together")
    options.add_reading_flags(parser)
    args = parser.parse_args(arguments)
    check_limit_flags(args)
    return args


def _confirmed(
    machine: str, candidates: Sequence[Candidate], limits: Limits, objective: Objective, races: list[Race]
) -> Advice:
    """Adds to `races` those that it runs."""
    display, calls = Display(), calls_needed(limits.percentile) if limits.percentile else 0

    def race(finalists: Sequence[Candidate]) -> Race:
        seconds = calls * sum(candidate.latency_ms.estimate for candidate in finalists) / 1000
        long = f", for at least {seconds:.0f} s" if seconds > 15 else ""
        display.say(f"Timing {len(finalists)} finalist{'s' if len(finalists) > 1 else ''} again{long}")
        races.append(run_race(Heat(results=[c.result for c in finalists], min_calls=calls), display.step))
        return races[-1]

    try:
        return confirm(candidates, limits, objective, race)
    except UserError as error:
        display.warn(f"The finalists of {machine} cannot be confirmed here. {error}")
        return recommend(candidates, limits, objective)
    finally:
        display.clear()


def _keep(reader: Reader, results: Sequence[Result], races: Sequence[Race], is_one_sweep: bool) -> None:
    try:
        if is_one_sweep:
            log_standings(reader.store, standings_of(results, races), reader.runs)
        else:  # a run's adjusted figures stay those of its own sweep
            for race in races:
                log_race(reader.store, race, reader.runs)
    except UserError as error:
        warn(f"The race could not be stored. {error}")
