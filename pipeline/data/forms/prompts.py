"""Prompts for a model that generates: a column of texts or of conversations, perhaps with reference answers."""

from collections.abc import Iterable, Iterator
from typing import Any

from pipeline.core.raw.generation.prompts import is_conversation
from pipeline.data.columns import Columns, Wanted
from pipeline.data.forms.form import Entry, Misfit, TableForm, column_among, unquoted
from pipeline.data.table_files import Row, TableFile

_CONVERSATIONS = ("messages", "conversations", "conversation")
_PROMPTS = ("prompt", "instruction", "question", "query", "input", "text", "source", "article", "document", "sentence")
# ShareGPT's files have these names for the roles.
_ROLES = {"human": "user", "gpt": "assistant"}


class Prompts(TableForm):
    """A form whose samples are a text or a list of messages. A target lists the reference answers."""

    names = (*_CONVERSATIONS, *_PROMPTS)
    own_columns = ("prompt", "reference")
    takes_conversations = True

    def columns(self, file: TableFile, wanted: Wanted, table: str) -> Columns:
        if file.is_plain_text:
            return Columns(("text",), None)
        found = [column_among(file, (), name) for name in wanted.text_columns]
        if not found:
            # A file may have a conversation in some rows and a plain prompt in the others.
            found = [column_among(file, _CONVERSATIONS), column_among(file, _PROMPTS)]
            if (found[1] or "").lower() == "instruction":
                found.append(column_among(file, ("input", "context")))
        samples = [name for name in found if name] or list(file.columns if len(file.columns) == 1 else ())
        if not samples:
            raise Misfit(f"has no column of prompts among {', '.join(file.columns[:20])}; data.text_column names one")
        label = column_among(file, wanted.task.label_columns, wanted.label_column) if wanted.with_labels else None
        return Columns(tuple(samples), None if label in samples else label)

    def entries(self, rows: Iterable[Row], columns: Columns) -> Iterator[Entry]:
        for cells, references in super().entries(rows, columns):
            given = [cell for cell in cells if cell not in (None, "")]
            messages = _messages_in(given[0]) if given else None
            if messages is None:
                yield ["\n\n".join(map(str, given))], references
            elif len(messages) > 1 and messages[-1]["role"] == "assistant":
                yield messages[:-1], references or [messages[-1]["content"]]
            else:
                yield messages, references

    def target_of(self, label: Any) -> Any:
        answers = label if isinstance(label, list) else [label]
        texts = [answer.get("content") if isinstance(answer, dict) else answer for answer in answers]
        return [str(text) for text in texts if text not in (None, "")] or None


def _messages_in(cell: Any) -> list[dict[str, Any]] | None:
    """Return the conversation that a cell holds, or None if it holds a text. Raise Misfit if it holds neither."""
    messages = unquoted(cell)
    if isinstance(messages, list) and all(isinstance(one, dict) and {"from", "value"} <= set(one) for one in messages):
        messages = [{"role": _ROLES.get(one["from"], one["from"]), "content": one["value"]} for one in messages]
    if is_conversation(messages):
        return messages
    if isinstance(cell, list | dict):
        raise Misfit("has neither a text nor a list of messages, each with a role and a content")
    return None
