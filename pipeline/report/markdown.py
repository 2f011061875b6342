"""The report as Markdown, short enough for a pull request."""

import re
from collections.abc import Sequence

from pipeline.analysis.standings import Standings
from pipeline.report.tables import Table, gate_table, results_table
from pipeline.report.text import remarks, unfinished_jobs, which


def escape(text: str) -> str:
    """The text on one line, with all that Markdown would act on escaped. An underscore inside a word is left."""
    return re.sub(r"[\\`*\[\]<>|~&$@#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def markdown(standings: Standings, title: str, sentences: dict[str, list[str]]) -> str:
    """The conclusion, tables and remarks, with users' text escaped."""
    results, done = standings.results, standings.done
    blocks = [f"## {escape(title)}", _list(sentences.get("", [])), _table(gate_table(done))]
    for name in standings.machines:
        table = results_table(standings.rows(name))
        blocks += [f"### On {escape(name)}", _list(sentences[name]), _table(table), *map(escape, table.legend)]
    said = [f"{kind.capitalize()}: {words}{which(concerned, results)}" for kind, words, concerned in remarks(done)]
    said += [f"{outcome.capitalize()}: {reason}{jobs}" for outcome, reason, jobs in unfinished_jobs(results)]
    return "\n\n".join(filter(None, [*blocks, _list(said)])) + "\n"


def _list(items: Sequence[str]) -> str:
    return "\n".join(f"- {escape(item)}" for item in items)


def _table(table: Table) -> str:
    rule = ["---" if column < table.text_columns else "--:" for column in range(len(table.header))]
    rows = [map(escape, table.header), rule, *(map(escape, row) for row in table.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows) if table.rows else ""
