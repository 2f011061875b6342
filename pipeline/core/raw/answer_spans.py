"""From the start and end logits of a question-answering model to the best span of its context."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .windows import Window, softmax

MOST_ANSWER_TOKENS = 30


def decode(windows: Sequence[Window], pair: Any, processor: Any, may_be_empty: bool = False) -> dict[str, Any]:
    """Return the span with the best sum of start and end logits in any window, with the keys of transformers' pipeline.

    With `may_be_empty`, as for SQuAD 2, the answer is empty where the first token scores higher in every window.
    """
    best = {"answer": "", "start": 0, "end": 0, "score": 0.0}
    best_sum = -np.inf
    for window in windows:
        starts, ends = (logits[window.places] for logits in _logits_of(window))
        places = np.arange(len(starts))
        tokens_after_first = places[None, :] - places[:, None]
        is_allowed = (tokens_after_first >= 0) & (tokens_after_first < MOST_ANSWER_TOKENS)
        sums = np.where(is_allowed, starts[:, None] + ends[None, :], -np.inf)
        if sums.size and sums.max() > best_sum:
            best_sum = sums.max()
            first, last = np.unravel_index(sums.argmax(), sums.shape)
            end = int(window.spans[last, 1])
            answer = pair[1][window.spans[first, 0] : end].lstrip()
            of_starts, of_ends = probabilities_in(window)
            score = float(of_starts[first + 1] * of_ends[last + 1])
            best = {"answer": answer, "start": end - len(answer), "end": end, "score": score}
    doubtful = min(windows, key=lambda window: _logits_of(window)[:, 0].sum())
    if may_be_empty and _logits_of(doubtful)[:, 0].sum() > best_sum:
        return {"answer": "", "start": 0, "end": 0, "score": float(probabilities_in(doubtful)[:, 0].prod())}
    return best


def probabilities_in(window: Window) -> Any:
    """Return a row of probabilities for the start and one for the end: of no answer, and then of each token."""
    logits = _logits_of(window)
    return softmax(np.concatenate([logits[:, :1], logits[:, window.places]], axis=1))


def _logits_of(window: Window) -> Any:
    return np.stack([window.outputs["start_logits"], window.outputs["end_logits"]]).astype(np.float64)
