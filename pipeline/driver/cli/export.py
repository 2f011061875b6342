"""Write the model that a run measured, with a manifest and a few lines that run it without this package."""

import argparse
import shlex
from dataclasses import replace
from pathlib import Path

from pipeline.core.errors import UserError
from pipeline.core.results.result import Result
from pipeline.driver.cli import exit_codes, options
from pipeline.driver.cli.deciding import Question
from pipeline.driver.cli.display import err, out, warn
from pipeline.driver.cli.exporting import export_job, print_export
from pipeline.driver.cli.limit_flags import add_limit_flags, check_limit_flags
from pipeline.driver.decision import reasons
from pipeline.driver.decision.record import Judgement
from pipeline.driver.processes.workers import fork_server
from pipeline.driver.report.answer import answer, doubts, name_of
from pipeline.driver.report.decided import Decided
from pipeline.driver.report.lookup import result_named
from pipeline.driver.report.sentences import reasons_words
from pipeline.driver.tracking.commands import serving_command
from pipeline.driver.tracking.reading import Reader, newest_sweep_with
from pipeline.driver.tracking.registry import register
from pipeline.export.folder import DEFAULT_PARENT, export_in
from pipeline.export.manifest import Manifest


def main(arguments: list[str]) -> int:
    """Build the job's model again, write it, and register it if asked.

    Return the exit code, which is 3 if there is no winner to export.
    """
    args = _parse(arguments)
    with fork_server():
        reader = options.reader_for(args)
        result = reader.run(args.run) if args.run else None
        if result:
            _check_done(result)
            question = _question_about(result, args, reader)
        else:
            question = Question.of(args, reader, options.sweeps_of(args, reader))
        decided = question.decided()
        reader = question.reader
        if result is None:
            result = result_named(args.run, decided, reader.run_ids) if args.run else _winner(question, decided)
        if result is None:
            for on in decided.decision.machines:
                err.print(answer(on, decided.decision.limits))
            err.print("There is no winner to export. Give other limits, or the name of a job.")
            return exit_codes.NOT_GOOD_ENOUGH
        _check_done(result)
        run_id = reader.run_ids[result.id]
        folder = (args.output or Path(DEFAULT_PARENT, run_id)).expanduser().absolute()
        manifest = export_job(decided, result.id, run_id, folder, args.target)
    job, on = decided.judgement_of(result.id)
    _warn_of(job, manifest)
    uri = None
    if args.register:
        uri = register(reader.store, run_id, export_in(folder, args.target), args.register, manifest)
    if args.json:
        options.print_json({"folder": str(folder), "registered": uri, "manifest": manifest.plain()})
        return exit_codes.DONE
    if job.status == "ship":
        out.print("\n".join([answer(on, decided.decision.limits), *doubts(on), ""]))
    print_export(job, folder, manifest)
    if args.target:
        out.print(f"To serve it: tritonserver --model-repository {shlex.quote(str(folder))}", soft_wrap=True)
    if uri:
        out.print(f"Registered as {uri}\nTo serve it: {serving_command(reader.store, uri)}", soft_wrap=True)
    return exit_codes.DONE


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = options.command_parser("export", __doc__)
    parser.add_argument(
        "run", metavar="RUN", nargs="?", help="a run's id, or a job's name as a table shows it; default: the winner"
    )
    parser.add_argument("--output", metavar="FOLDER", type=Path, help="a new or empty one; default: exports/RUN")
    parser.add_argument("--register", metavar="NAME", help="also log it to MLflow's registry under this name")
    parser.add_argument("--target", choices=["triton"], help="write a model repository for that server")
    options.add_reading_flags(parser)
    add_limit_flags(parser)
    args = parser.parse_args(arguments)
    check_limit_flags(args)
    # An empty name comes from a script's variable that was never set, and must not export the winner.
    if args.run == "":
        raise UserError("The name of the job is empty. Give one, or leave it out to export the winner.")
    if args.register is not None and (not args.register.strip() or set(args.register) & set("/:")):
        raise UserError("--register needs a name without / or :, such as my-model.")
    return args


def _check_done(result: Result) -> None:
    """Raise UserError unless the job finished."""
    if result.outcome != "done":
        raise UserError(f"That job was {result.outcome}, so there is no measured model. Choose another run.")


def _question_about(result: Result, args: argparse.Namespace, reader: Reader) -> Question:
    """Return the question that judges this run: among the given sweeps if it is theirs, or else in its own sweep."""
    run = reader.runs[result.id]
    reader = replace(reader, store=replace(reader.store, experiment_id=run.info.experiment_id))
    sweeps = options.sweeps_of(args, reader) if args.sweep else []
    own_sweep = [newest_sweep_with(run)]
    choices = [sweeps, own_sweep] if sweeps else [own_sweep]
    for names in choices:
        question = Question.of(args, reader, names)
        if any(other.id == result.id for other in question.results):
            return question
    # The sweep no longer lists the run, because it was deleted or a later attempt replaced it.
    return replace(question, results=[*question.results, result])


def _winner(question: Question, decided: Decided) -> Result | None:
    """Return the winner's result, or None if there is none. Raise UserError if several machines each have one."""
    winners = {on.machine: decided.result(on.winner.result_id) for on in decided.decision.machines if on.winner}
    if len(winners) > 1:
        choices = "".join(f"\n  on {name}: {question.export_command(result)}" for name, result in winners.items())
        raise UserError(f"Each machine has a winner of its own. Choose one:{choices}")
    return next(iter(winners.values()), None)


def _warn_of(job: Judgement, manifest: Manifest) -> None:
    """Warn if the job is not fit to ship or was not timed, and of each limit of its export."""
    if not job.is_fit:
        against = [reason for reason in job.reasons if not isinstance(reason, reasons.Slower)]
        warn(f"{name_of(job)} is not fit to ship: {reasons_words(against)}.")
    elif job.status == "unmeasured":
        warn(f"The speed of {name_of(job)} is unknown: {reasons_words(job.reasons)}.")
    for limit in manifest.contents.limits:
        warn(limit)
