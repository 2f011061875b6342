"""What every engine offers for generation. Decoding is always greedy, so that all engines do the same work."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import NDArray

# A prompt is its token ids without padding, or for speech the features of one clip.
Prompt = NDArray[Any]
# Such a function gets each new token of the first prompt. It returns True to end the answer.
OnToken = Callable[[int], bool]
# Such a function gets the logits of one step. They are valid only until it returns.
OnLogits = Callable[[NDArray[Any]], None]


@dataclass(frozen=True, kw_only=True)
class TokenRules:
    """How a model's answers begin and end, and which tokens they may not have."""

    kind: Literal["causal", "text_to_text", "speech"]
    end_tokens: Sequence[int]
    pad_token: int
    # The decoder of an encoder-decoder reads these before its first new token.
    start_tokens: Sequence[int] = ()
    # If there are any, the likeliest of these for each clip takes the place of the second start token.
    languages: Sequence[int] = ()
    suppressed: Sequence[int] = ()
    suppressed_at_start: Sequence[int] = ()
    # The decoder has positions for this many tokens. For a causal model, those of the prompt count too.
    positions: int | None = None

    def room_after(self, prompt: Prompt) -> int | None:
        """Return how many new tokens fit after the prompt, or None if the model has no limit."""
        used = len(prompt) if self.kind == "causal" else len(self.start_tokens)
        return self.positions and self.positions - used

    def up_to_the_end(self, tokens: Iterable[int]) -> list[int]:
        """Return the tokens up to and including the first end token."""
        kept = []
        for token in tokens:
            kept.append(int(token))
            if token in self.end_tokens:
                break
        return kept


class Decoder(ABC):
    """A model in one engine, with its cache of keys and values."""

    def __init__(self, rules: TokenRules) -> None:
        self.rules = rules

    @abstractmethod
    def generate(
        self, prompts: Sequence[Prompt], count: int, stops: bool = True, on_token: OnToken | None = None
    ) -> list[list[int]]:
        """Return up to `count` new tokens for each prompt, with the end token if one came.

        Without `stops`, the end token is never chosen, so each answer has exactly `count` tokens.
        """

    @abstractmethod
    def feed(self, prompt: Prompt, answer: Sequence[int], on_logits: OnLogits) -> None:
        """Make the engine write this answer, one cached step at a time, and pass on the logits before each token."""
