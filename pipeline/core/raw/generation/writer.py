"""A model that generates, from prompts or clips to texts. An export's `load(raw=True)` returns one."""

import importlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from threading import Event
from typing import Any

import numpy as np

from ..processor import load_processor
from .decoder import Decoder, Prompt, TokenRules
from .prompts import PromptProcessor, is_conversation

# In an export, this file says which decoder runs the model, and how.
SETTINGS = "generation.json"
# A decoder writes this for a character whose further bytes are still to come.
_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"
# A long clip is cut at the quietest tenth of a second within the last sixth of what the model hears at once.
_PAUSES_PER_SECOND = 10
_SEARCHED_SHARE = 1 / 6


@dataclass(frozen=True)
class Writer:
    """A decoder with its tokenizer or processor."""

    decoder: Decoder
    processor: Any
    batch_size: int
    # An answer has at most this many tokens, unless the caller says otherwise.
    max_new_tokens: int

    @classmethod
    def load(cls, export: Path, threads: int | None = None) -> "Writer":
        """Return the writer of an export's folder."""
        settings = json.loads((export / "raw" / SETTINGS).read_text(encoding="utf-8"))
        module, _, name = settings["decoder"].partition(":")
        kind = getattr(importlib.import_module(f".{module}", __package__), name)
        options = settings["options"] | ({"threads": threads} if threads else {})
        decoder = getattr(kind, "load", kind)(export / "model", TokenRules(**settings["rules"]), **options)
        return cls(decoder, load_processor(export / "raw/processor"), settings["batch_size"], settings["new_tokens"])

    def __call__(self, items: Iterable[Any], max_new_tokens: int | None = None) -> list[str]:
        """Return the answer to each prompt or conversation, or the transcript of each clip."""
        if isinstance(items, str | bytes | os.PathLike | Mapping) or is_conversation(items):
            raise ValueError("predict takes a list, and got a single prompt, conversation or file. Put it in a list.")
        pieces = [self.prompts_of(item) for item in items]
        answers = iter(self.answers([prompt for prompts in pieces for prompt in prompts], max_new_tokens))
        return ["".join(self.text_of(next(answers)) for _ in prompts) for prompts in pieces]

    def stream(self, item: Any, max_new_tokens: int | None = None) -> Iterator[str]:
        """Yield the answer to one prompt, conversation or clip in pieces, as it is written."""
        for prompt in self.prompts_of(item):
            tokens: list[int] = []
            shown = ""
            for token in self._streamed_tokens(prompt, self._count_for(prompt, max_new_tokens)):
                tokens.append(token)
                text = self.text_of(tokens).rstrip(_INCOMPLETE)
                if len(text) > len(shown):
                    yield text[len(shown) :]
                    shown = text
            if rest := self.text_of(tokens)[len(shown) :]:
                yield rest

    def answers(self, prompts: Sequence[Prompt], max_new_tokens: int | None = None) -> list[list[int]]:
        """Return the new tokens of each prompt. Prompts of like length share a batch, so that little is padding."""
        order = sorted(range(len(prompts)), key=lambda index: len(prompts[index]))
        answers: dict[int, list[int]] = {}
        for start in range(0, len(order), self.batch_size):
            indices = order[start : start + self.batch_size]
            batch = [prompts[index] for index in indices]
            counts = {self._count_for(prompt, max_new_tokens) for prompt in batch}
            if len(counts) == 1:
                written = self.decoder.generate(batch, counts.pop())
            else:  # A prompt that nearly fills the context must not shorten the answers of the others.
                written = [self.decoder.generate([one], self._count_for(one, max_new_tokens))[0] for one in batch]
            answers |= dict(zip(indices, written, strict=True))
        return [answers[index] for index in range(len(prompts))]

    def prompts_of(self, item: Any) -> list[Prompt]:
        """Return the one prompt of a text, or a prompt for each piece of a clip. Raise ValueError for a wrong item."""
        processor = self.processor
        sample = processor.read(item)
        if isinstance(processor, PromptProcessor):
            return [np.array(processor.tokens_of(sample), np.int64)]
        if sample is None:
            name = item if isinstance(item, str | os.PathLike) else "One of the items"
            raise ValueError(f"{name} cannot be read as audio.")
        pieces = _cut_at_pauses(sample, processor.limit, processor.sampling_rate)
        return [processor([piece])["input_features"][0] for piece in pieces]

    def text_of(self, tokens: Sequence[int]) -> str:
        """Return the text of an answer, without its end token."""
        tokenizer = self.processor.decoder or self.processor.library
        kept = [token for token in tokens if token not in self.decoder.rules.end_tokens]
        return str(tokenizer.decode(kept, skip_special_tokens=True, clean_up_tokenization_spaces=False))

    def _count_for(self, prompt: Prompt, max_new_tokens: int | None) -> int:
        """Return how many tokens the answer may have. Raise ValueError for a prompt that the model cannot take."""
        rules = self.decoder.rules
        count = self.max_new_tokens if max_new_tokens is None else max_new_tokens
        if count < 1:
            raise ValueError(f"max_new_tokens must be at least 1, and it is {count}.")
        if not len(prompt):
            raise ValueError("A prompt is empty, and this model needs at least one token to go on from.")
        limit = (rules.positions and rules.positions - 1) if rules.kind == "causal" else self.processor.limit
        if rules.kind != "speech" and limit and len(prompt) > limit:
            raise ValueError(f"A prompt has {len(prompt):,} tokens, and the model takes {limit:,}. Shorten it.")
        return min(count, rules.room_after(prompt) or count)

    def _streamed_tokens(self, prompt: Prompt, count: int) -> Iterator[int]:
        """Yield the tokens that another thread generates. It stops when the caller does."""
        tokens: SimpleQueue[int | None] = SimpleQueue()
        is_abandoned = Event()

        def pass_on(token: int) -> bool:
            tokens.put(token)
            return is_abandoned.is_set()

        with ThreadPoolExecutor(1) as thread:
            writing = thread.submit(self.decoder.generate, [prompt], count, True, pass_on)
            writing.add_done_callback(lambda _: tokens.put(None))
            try:
                while (token := tokens.get()) is not None:
                    yield token
            finally:
                is_abandoned.set()
            writing.result()


def _cut_at_pauses(clip: Any, longest: int, rate: int) -> list[Any]:
    """Return the clip in pieces of at most `longest` audio samples, each ending where it is quiet."""
    pieces = []
    pause = min(rate // _PAUSES_PER_SECOND, max(int(_SEARCHED_SHARE * longest), 1))
    searched = max(int(_SEARCHED_SHARE * longest) // pause, 1) * pause
    while len(clip) > longest:
        loudness = np.square(clip[longest - searched : longest]).reshape(-1, pause).mean(axis=1)
        end = longest - searched + int(loudness.argmin()) * pause + pause // 2
        pieces.append(clip[:end])
        clip = clip[end:]
    return [*pieces, clip]
