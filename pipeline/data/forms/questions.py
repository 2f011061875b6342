"""Questions on a context: SQuAD's JSON, or a table of `question`, `context` and `answers`."""

from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import Any

from pipeline.data.columns import Columns, Wanted
from pipeline.data.forms.form import Entry, Misfit, TableForm, column_among, unquoted
from pipeline.data.table_files import Row, TableFile, with_rows

_QUESTIONS = ("question", "query")
_CONTEXTS = ("context", "passage", "paragraph", "document", "text")


class Questions(TableForm):
    """A form whose samples are a question and its context. A target lists the right answers, if there are any."""

    names = (*_QUESTIONS, *_CONTEXTS)
    own_columns = ("question", "context", "answers")

    def open(self, path: Path, names: Container[str], encoding: str | None) -> TableFile:
        file = super().open(path, names, encoding)
        if {"paragraphs", "qas"} & set(file.columns):
            return with_rows(_squad_rows(file.rows), encoding=file.encoding)
        return file

    def columns(self, file: TableFile, wanted: Wanted, table: str) -> Columns:
        if len(wanted.text_columns) == 1:
            raise Misfit("is given one column by data.text_column, which must list the question's and the context's")
        given = wanted.text_columns or (None, None)
        question = column_among(file, _QUESTIONS, given[0])
        context = column_among(file, _CONTEXTS, given[1])
        if not (question and context):
            raise Misfit("lacks a column of questions or one of contexts")
        answers = column_among(file, wanted.task.label_columns, wanted.label_column) if wanted.with_labels else None
        return Columns((question, context), answers)

    def entries(self, rows: Iterable[Row], columns: Columns) -> Iterator[Entry]:
        for (question, context), answers in super().entries(rows, columns):
            yield [question.strip() if isinstance(question, str) else question, context], answers

    def target_of(self, label: Any) -> Any:
        label = unquoted(label)
        if isinstance(label, dict):
            label = label.get("text", label)
        if label is None or label == "":
            return None
        answers = [
            answer.get("text") if isinstance(answer, dict) else answer
            for answer in (label if isinstance(label, list) else [label])
        ]
        if not all(isinstance(answer, str | int | float) for answer in answers):
            raise Misfit("has answers without their text")
        return [str(answer) for answer in answers if answer != ""]


def _squad_rows(records: Iterable[Row]) -> Iterator[Row]:
    """Yield a row for each question of SQuAD's articles, or of their paragraphs."""
    try:
        for record in records:
            for paragraph in record.get("paragraphs", [record]):
                for asked in paragraph.get("qas", ()):
                    answers = [] if asked.get("is_impossible") else asked.get("answers")
                    yield {"question": asked["question"], "context": paragraph["context"], "answers": answers}
    except (KeyError, TypeError, AttributeError):
        raise Misfit("has paragraphs, but not each with a context and a list of questions under qas") from None
