"""Name the best configuration that meets your limits on each machine, and say why the others lost."""

import argparse
import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, fields
from pathlib import Path
from typing import get_args

from pipeline.analysis.candidates import Candidate, Limits, candidates
from pipeline.analysis.cells import grouped, machine
from pipeline.analysis.recommend import Advice, Objective, confirm, objective_for, recommend
from pipeline.cli import exit_codes, options
from pipeline.cli.display import Display, out
from pipeline.errors import Unsupported, UserError
from pipeline.report.advice import LEFT_OUT, advice_json, print_advice
from pipeline.result import Timing
from pipeline.stats.location import calls_needed
from pipeline.sweep.workers import call_in_worker, fork_server

HIGHEST_PERCENTILE = 99.9


def main(arguments: list[str]) -> int:
    args = _parse(arguments)
    limits = Limits(**{field.name: getattr(args, field.name) for field in fields(Limits)})
    objective = args.objective or objective_for(limits)
    with fork_server() if args.confirm else nullcontext():
        reader = options.reader_for(args)
        sweeps = options.sweeps_of(args, reader)
        done = [result for result in reader.sweeps(sweeps) if result.outcome == "done"]
        advise = _confirmed if args.confirm else recommend
        by_machine = {
            name: advise(candidates(here), limits, objective) for name, here in grouped(done, machine).items()
        }

    if args.json:
        machines = [
            {"machine": name} | advice_json(advice, limits, reader.run_ids) for name, advice in by_machine.items()
        ]
        options.print_json(
            {
                "sweeps": sweeps,
                "limits": asdict(limits),
                "objective": objective,
                "machines": machines,
                "left_out": LEFT_OUT,
            }
        )
    else:
        for name, advice in by_machine.items():
            out.print(f"On {name}, by {objective}", style="bold")
            print_advice(out, advice, limits)
            if advice.best:
                words = (reader.run_ids[advice.best.result.id], *options.store_words(reader.store, args.experiment))
                out.print(f"Next: {options.command_line('export', *words)}\n", soft_wrap=True)
        out.print(LEFT_OUT if done else "No job of this sweep measured anything.")
    return exit_codes.DONE if any(advice.best for advice in by_machine.values()) else exit_codes.NOT_GOOD_ENOUGH


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = options.command_parser("recommend", __doc__)
    for flag, metavar, words in (
        ("--max-latency-ms", "MS", "of one batch: the median, unless --percentile is given"),
        ("--percentile", "P", f"hold this percentile to the latency limit, from 50 to {HIGHEST_PERCENTILE}"),
        ("--max-top1-drop", "POINTS", "against the unoptimised model"),
        ("--max-memory-mb", "MB", "at the peak of a call"),
        ("--min-throughput", "RATE", "samples a second"),
    ):
        parser.add_argument(flag, metavar=metavar, type=options.not_negative, help=words)
    parser.add_argument(
        "--objective", choices=get_args(Objective), help="default: throughput, or latency if only throughput is limited"
    )
    parser.add_argument("--confirm", action="store_true", help="time the finalists again, in the same rounds")
    options.add_reading_flags(parser)
    args = parser.parse_args(arguments)
    if args.percentile is not None and not 50 <= args.percentile <= HIGHEST_PERCENTILE:
        raise UserError(f"--percentile {args.percentile:g} must be from 50 to {HIGHEST_PERCENTILE}, such as 99.")
    if args.percentile is not None and args.max_latency_ms is None:
        raise UserError("--percentile says which latency --max-latency-ms limits. Give that too.")
    return args


def _confirmed(field: Sequence[Candidate], limits: Limits, objective: Objective) -> Advice:
    display, calls = Display(), calls_needed(limits.percentile) if limits.percentile else 0

    def time_together(finalists: Sequence[Candidate]) -> list[Timing]:
        seconds = calls * sum(candidate.median_ms.estimate for candidate in finalists) / 1000
        long = f", for at least {seconds:.0f} s" if seconds > 15 else ""
        display.say(f"Timing {len(finalists)} finalist{'s' if len(finalists) > 1 else ''} again{long}")
        results = [candidate.result for candidate in finalists]
        return call_in_worker(
            "pipeline.job.rebuild:time_together", results, calls, log=Path(os.devnull), on_message=display.message
        )

    try:
        return confirm(field, limits, objective, time_together)
    except Unsupported as error:
        display.warn(f"The finalists of {machine(field[0].result)} cannot be confirmed here. {error}")
        return recommend(field, limits, objective)
    finally:
        display.clear()
