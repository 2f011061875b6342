"""Reading a text of any length in overlapping windows, for a model that answers about each of its tokens."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .processor import TextProcessor

# Neighbouring windows share this many tokens, or half of a window if that is less.
OVERLAP = 128
# A text is tokenised in pieces of about this many characters, since tokenising takes 500 bytes a character.
PIECE_CHARACTERS = 20_000


@dataclass(frozen=True)
class Window:
    """As much of a text as the model takes at once, with any question before it."""

    # These are the model's inputs by name, without padding.
    inputs: Mapping[str, Any]
    # The text's own tokens have these places among the inputs.
    places: slice
    # This many of the text's tokens come before the window.
    start: int
    # For each of the text's tokens, these hold where it starts and ends in the text, and the number of its word.
    spans: Any
    words: Any
    # Once the model has answered, this holds the window's row of each output.
    outputs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class WindowProcessor(TextProcessor):
    """A processor that cuts a text into windows. Called on a whole sample, it gives the first of them."""

    def read(self, item: Any) -> Any:
        """Return the sample of a text or a pair. For a model of single texts, a list is the words of one text."""
        is_words = isinstance(item, list | tuple) and all(isinstance(word, str) for word in item)
        return super().read(" ".join(item) if is_words and not self.in_pairs else item)

    def answered(
        self, samples: Sequence[Any], run: Callable[[list[Window]], list[Any]], batch_size: int, length: int | None
    ) -> list[list[Window]]:
        """Return each sample's windows with their outputs. `run` returns a row of outputs for each of some windows."""
        by_sample = [list(self.windows(sample, length)) for sample in samples]
        waiting = [window for windows in by_sample for window in windows]
        rows = []
        for start in range(0, len(waiting), batch_size):
            rows += run(waiting[start : start + batch_size])
        supply = iter(rows)
        return [[replace(window, outputs=next(supply)) for window in windows] for windows in by_sample]

    def windows(self, sample: Any, length: int | None) -> Iterator[Window]:
        """Yield the windows that cover a text, or the second text of a pair. There is at least one."""
        size = length or self.limit
        assert size
        tokens, spans, words = self._tokens_of(sample if isinstance(sample, str) else sample[1])
        # A stand-in for the text shows where its tokens go, and which tokens the library puts around them.
        if isinstance(sample, str):
            frame = self.library("a")
        else:
            frame = self.library(self._question_within(sample[0], max(size // 2 - 2, size - 8 - len(tokens))), "a")
        sequence = 0 if isinstance(sample, str) else 1
        first = frame.sequence_ids().index(sequence)
        after = first + frame.sequence_ids().count(sequence)
        room = max(size - len(frame["input_ids"]) + after - first, 1)
        overlap = min(OVERLAP, room // 2)
        for start in range(0, max(len(tokens) - overlap, 1), room - overlap):
            part = slice(start, start + room)
            count = len(tokens[part])
            inputs = {}
            for name in self.names:
                middle = tokens[part] if name == "input_ids" else np.full(count, frame[name][first])
                inputs[name] = np.concatenate([frame[name][:first], middle, frame[name][after:]]).astype(np.int64)
            yield Window(inputs, slice(first, first + count), start, spans[part], words[part])

    def _arrays(self, samples: Sequence[Any], length: int | None) -> Any:
        windows = [
            sample if isinstance(sample, Window) else next(self.windows(self._shortened(sample), length))
            for sample in samples
        ]
        longest = length or max(len(window.inputs["input_ids"]) for window in windows)
        arrays = {}
        for name in self.names:
            filler = self.library.pad_token_id if name == "input_ids" else 0
            rows = [window.inputs[name] for window in windows]
            arrays[name] = [np.pad(row, (0, longest - len(row)), constant_values=filler) for row in rows]
        return arrays

    def _question_within(self, question: str, most_tokens: int) -> str:
        """Return the question, cut to so many tokens if it would leave the context too little room."""
        spans = self._tokens_of(self._shortened(question))[1]
        return question if len(spans) <= most_tokens else question[: spans[max(most_tokens, 0), 0]]

    def _tokens_of(self, text: str) -> tuple[Any, Any, Any]:
        """Return the ids of a text's tokens, their spans in the text, and the number of each one's word."""
        ids: list[Any] = []
        spans, words = [], []
        start = 0
        while start < len(text) or not ids:
            end = start + PIECE_CHARACTERS
            if end < len(text):
                # The next piece begins with a space, so that its first word is tokenised as within a text.
                space = text.rfind(" ", start + 1, end)
                end = space if space > 0 else end
            piece = self.library(text[start:end], add_special_tokens=False, return_offsets_mapping=True, verbose=False)
            ids.append(np.array(piece["input_ids"], np.int64))
            spans.append(start + np.array(piece["offset_mapping"], np.int64).reshape(-1, 2))
            words.append(start + np.array(piece.word_ids(), np.int64))
            start = end
        return np.concatenate(ids), np.concatenate(spans), np.concatenate(words)


def softmax(logits: Any) -> Any:
    """Return the probabilities of logits along their last axis."""
    logits = np.asarray(logits, np.float64)
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True, initial=-np.inf))
    return weights / weights.sum(axis=-1, keepdims=True)
