"""Finding a job by any name that a table or a sentence has shown for it."""

import shlex
from collections.abc import Mapping

from pipeline.core.errors import UserError
from pipeline.core.results.result import Result
from pipeline.core.settings.naming import without_removed_share
from pipeline.driver.report.answer import DISTURBED, RACED, UNFIT
from pipeline.driver.report.decided import Decided, Row
from pipeline.driver.report.names import brief, shortened, without_defaults

# An error lists at most this many jobs, so that its first line stays in view.
MOST_LISTED = 30


def result_named(name: str, decided: Decided, run_ids: Mapping[str, str]) -> Result:
    """Return the job of this name. Raise UserError, with the names to choose from, if none or several have it."""
    rows = decided.rows()
    wanted = _normalised_words(name)
    for spelling in (str, without_defaults, brief, shortened):
        found = [row for row in rows if _normalised_words(spelling(row.job.name)) == wanted]
        if len(found) == 1:
            return found[0].result
        if found:
            raise UserError(f"Several jobs are called {name}. Choose one:{_listing(found, run_ids)}")
        # The name may be that of one of several repeats, or of a job that did not finish.
        runs = [result for result in decided.results if _normalised_words(spelling(result.name)) == wanted]
        if len(runs) == 1:
            return runs[0]
    wanted_without_defaults = _normalised_words(without_defaults(name))
    found = [row for row in rows if _normalised_words(without_defaults(row.job.name)) == wanted_without_defaults]
    if len(found) == 1:
        return found[0].result
    # The sweep's table has the batch size in a column of its own, also where it does not vary.
    found = [row for row in rows if wanted in _spellings_with_batch_size(row)]
    if len(found) == 1:
        return found[0].result
    if not rows:
        raise UserError("No job of that sweep measured anything. Choose another, as with --sweep previous.")
    raise UserError(
        f"{name} is neither a run's id nor the name of a job in that sweep. Its jobs:{_listing(rows, run_ids)}"
    )


def _normalised_words(name: str) -> list[str]:
    """Return a name's words sorted and in lower case, without a table's commas and marks, so that names compare."""
    words = without_removed_share(name).lower().replace(", ", " ").split()
    return sorted(word for word in words if word.strip(RACED + UNFIT + DISTURBED))


def _spellings_with_batch_size(row: Row) -> list[list[str]]:
    """Return the words of the job's short name for each way of writing its batch size before it."""
    return [
        _normalised_words(f"{prefix}{row.job.batch_size} {shortened(row.job.name)}")
        for prefix in ("", "batch ", "batch_size=")
    ]


def _listing(rows: list[Row], run_ids: Mapping[str, str]) -> str:
    """Return an indented line for each job, with its name quoted for the shell."""
    has_several_machines = len({row.machine for row in rows}) > 1
    lines = []
    for row in rows[:MOST_LISTED]:
        where = f", on {row.machine}, run {run_ids[row.result.id]}" if has_several_machines else ""
        lines.append(f"\n  {shlex.quote(row.label)} ({row.job.status}{where})")
    if len(rows) > MOST_LISTED:
        lines.append(f"\n  and {len(rows) - MOST_LISTED} more, which recommend --json lists")
    return "".join(lines)
