"""From a prompt or a conversation to the tokens that a language model reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..processor import TextProcessor


class PromptText(str):
    """A prompt as the tokenizer gets it. `messages` is set if a chat template made it, special tokens and all."""

    messages: list[dict[str, Any]] | None = None


@dataclass(frozen=True, kw_only=True)
class PromptProcessor(TextProcessor):
    """A processor that never cuts a prompt, and pads on the left. Its `limit` leaves room for the answer."""

    has_chat_template: bool = False

    def read(self, item: Any) -> PromptText:
        if isinstance(item, PromptText):
            return item
        if isinstance(item, list | tuple) and len(item) == 1 and isinstance(item[0], str):
            item = item[0]
        if isinstance(item, str) and not self.has_chat_template:
            return PromptText(item)
        messages = [{"role": "user", "content": item}] if isinstance(item, str) else item
        if not is_conversation(messages):
            raise ValueError('Each prompt must be a text, or a list such as [{"role": "user", "content": "Hi"}].')
        if not self.has_chat_template:
            if [message["role"] for message in messages] == ["user"]:
                return self.read(str(messages[0]["content"]))
            raise ValueError("This model has no chat template, so it takes plain prompts and no conversations.")
        text = PromptText(self.library.apply_chat_template(messages, tokenize=False, add_generation_prompt=True))
        text.messages = list(messages)
        return text

    def tokens_of(self, sample: Any) -> list[int]:
        """Return the token ids of a prompt or a conversation."""
        text = self.read(sample)
        return self.library([str(text)], add_special_tokens=text.messages is None, verbose=False)["input_ids"][0]

    def length_of(self, sample: Any) -> int:
        """Return how many tokens the prompt has. For one far past the limit, the count stops somewhere past it."""
        text = self.read(sample)
        shortened = PromptText(self._shortened(str(text)))
        shortened.messages = text.messages
        return len(self.tokens_of(shortened))

    def _arrays(self, samples: Sequence[Any], length: int | None) -> Any:
        """Return the arrays of the prompts. Only made-up texts come with a `length`, and they get no template."""
        rows = [self.tokens_of(PromptText(sample) if length else sample)[:length] for sample in samples]
        width = length or max(map(len, rows))
        ids = np.full((len(rows), width), self.library.pad_token_id or 0)
        mask = np.zeros_like(ids)
        for index, row in enumerate(rows):
            ids[index, width - len(row) :] = row
            mask[index, width - len(row) :] = 1
        return {"input_ids": ids, "attention_mask": mask}


def is_conversation(item: Any) -> bool:
    """Return whether the item is a list of messages, each with its role and its content."""
    if not (isinstance(item, list | tuple) and item):
        return False
    return all(isinstance(message, Mapping) and {"role", "content"} <= message.keys() for message in item)
