"""The report as Markdown, short enough for a pull request."""

import re
from collections.abc import Sequence

from pipeline.report.conclusion import conclusion
from pipeline.report.decided import Decided
from pipeline.report.machines import fastest_machine, machines_table
from pipeline.report.remarks import context_words, remarks, unfinished_jobs, which
from pipeline.report.tables import Table, gate_table, results_table


def escape(text: str) -> str:
    """The text on one line, with all that Markdown would act on escaped. An underscore inside a word is left."""
    return re.sub(r"[\\`*\[\]<>|~&$@#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def markdown(decided: Decided, title: str) -> str:
    """Return the conclusion, tables and remarks, with users' text escaped."""
    results, done, sentences = decided.results, decided.done, conclusion(decided)
    blocks = [f"## {escape(title)}", _list(sentences.get("", [])), _table(gate_table(done))]
    for on in decided.decision.machines:
        rows = decided.rows(on)
        blocks += [f"### On {escape(on.machine)}", _list(sentences[on.machine]), _table(results_table(decided, rows))]
        blocks.append(escape(" ".join(context_words([row.result for row in rows]))))
    if len(decided.decision.machines) > 1:
        blocks += ["### Machines", escape(fastest_machine(decided) or "Unpaired."), _table(machines_table(decided))]
    said = [f"{kind.capitalize()}: {words}{which(concerned, results)}" for kind, words, concerned in remarks(done)]
    said += [f"{outcome.capitalize()}: {reason}{jobs}" for outcome, reason, jobs in unfinished_jobs(results)]
    return "\n\n".join(filter(None, [*blocks, _list(said)])) + "\n"


def _list(items: Sequence[str]) -> str:
    return "\n".join(f"- {escape(item)}" for item in items)


def _table(table: Table) -> str:
    rule = ["---" if name in table.text_columns else "--:" for name in table.header]
    cells = ([escape(cell.text + f" ({cell.detail})" * bool(cell.detail)) for cell in row] for row in table.rows)
    return (
        "\n".join(f"| {' | '.join(row)} |" for row in [map(escape, table.header), rule, *cells]) if table.rows else ""
    )
