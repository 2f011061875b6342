"""How far an engine's next-token distributions are from the original's, along an answer that both are fed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pipeline.core.raw.generation.decoder import Prompt
from pipeline.models.hugging_face.generating import Generating
from pipeline.workload import Workload

# This many steps are compared together. After each single one, PyTorch's threads and the engine's would fight for
# the cores.
STEPS_AT_ONCE = 32


@dataclass
class Divergence:
    """Sums over the tokens of one answer. The logits are reduced as they come, since each step's are large."""

    tokens: int = 0
    # This is the Kullback-Leibler divergence from the original's distribution, in nats.
    kl: float = 0.0
    same_top_token: int = 0
    # These are the squared norms of the logits' error and of the original's logits, each about its mean.
    squared_error: float = 0.0
    squared_logits: float = 0.0

    def add(self, got: torch.Tensor, wanted: torch.Tensor) -> None:
        """Add some steps, given a row of the engine's logits and one of the original's for each."""
        log_got, log_wanted = got.double().log_softmax(1), wanted.double().log_softmax(1)
        self.tokens += len(got)
        self.kl += float((log_wanted.exp() * (log_wanted - log_got)).sum(1).clamp(min=0).sum())
        self.same_top_token += int((got.argmax(1) == wanted.argmax(1)).sum())
        self.squared_error += float((got - wanted).var(1).sum())
        self.squared_logits += float(wanted.var(1).sum())


def divergence(workload: Workload, original: Workload, prompt: Prompt, answer: Sequence[int]) -> Divergence:
    """Feed the workload the answer as it would write it, and compare each step with the original's."""
    rules = workload.decoder.rules
    # The original's flags and the workload's may differ, so each of its passes sets its own.
    wanted = _logits_of(original, prompt, answer)
    found = Divergence()
    waiting: list[NDArray[Any]] = []

    def compare(logits: NDArray[Any]) -> None:
        waiting.append(logits.copy())
        if len(waiting) < STEPS_AT_ONCE and found.tokens + len(waiting) < len(answer):
            return
        got = torch.from_numpy(np.stack(waiting)).float()
        right = torch.stack([next(wanted) for _ in waiting])
        waiting.clear()
        # An engine may leave out the logits of tokens that can never be written.
        allowed = torch.arange(min(got.shape[1], right.shape[1]))
        allowed = allowed[~torch.isin(allowed, torch.tensor(rules.suppressed, dtype=torch.long))]
        found.add(got[:, allowed], right[:, allowed])

    # In fp32, PyTorch's cache changes nothing but rounding, and whole passes take a tenth of the time.
    is_plain = workload.engine is None and next(workload.model.parameters()).dtype == torch.float32
    if is_plain:
        for logits in _logits_of(workload, prompt, answer):
            compare(logits.numpy())
    else:
        with workload.active():
            workload.decoder.feed(prompt, answer, compare)
    if found.tokens != len(answer):
        raise RuntimeError(f"The engine gave logits for {found.tokens} of an answer's {len(answer)} tokens.")
    return found


def _logits_of(workload: Workload, prompt: Prompt, answer: Sequence[int]) -> Iterator[torch.Tensor]:
    """Yield the logits of the workload's PyTorch model before each token of the answer."""
    assert isinstance(workload.model, Generating)
    steps = workload.model.logits_before(prompt, answer)
    for _ in answer:
        with workload.active():
            logits = next(steps)
        yield logits
