"""What a workload calls when its model generates: one whole answer, with a fixed number of new tokens."""

from collections.abc import Callable

import torch

from pipeline.core.raw.generation.decoder import Decoder, Prompt
from pipeline.workload.tensors import Inputs


def prompts_in(inputs: Inputs) -> list[Prompt]:
    """Return each sample of a batch as every engine is given it: on the host, and without padding."""
    assert isinstance(inputs, dict)
    if "input_features" in inputs:
        return list(inputs["input_features"].float().numpy(force=True))
    rows = zip(inputs["input_ids"].numpy(force=True), inputs["attention_mask"].numpy(force=True), strict=True)
    return [tokens[mask == 1] for tokens, mask in rows]


def bind_answer(decoder: Decoder, new_tokens: int, inputs: Inputs) -> Callable[[], dict[str, torch.Tensor]]:
    """Return the call that is timed. It never stops early, so that both sides of a round do the same work."""
    prompts = prompts_in(inputs)

    def answer() -> dict[str, torch.Tensor]:
        rows = decoder.generate(prompts, new_tokens, stops=False)
        if any(len(row) != new_tokens for row in rows):
            raise RuntimeError(f"The engine wrote {min(map(len, rows))} tokens where {new_tokens} were asked for.")
        return {"tokens": torch.tensor(rows)}

    return answer
