"""Generation by ONNX Runtime GenAI, for causal language models."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .decoder import Decoder, OnLogits, OnToken, Prompt, TokenRules


class GenAiDecoder(Decoder):
    """A model that GenAI's builder has converted."""

    def __init__(self, folder: Path, rules: TokenRules, *, device: str, threads: int) -> None:
        import onnxruntime_genai as genai

        super().__init__(rules)
        genai.disable_telemetry_events()
        self._genai = genai
        # GenAI takes each padding token in a batch for padding, and many a model pads with a token of its chat
        # template. The last token of the vocabulary is seldom used.
        about = json.loads((folder / "genai_config.json").read_text(encoding="utf-8"))["model"]
        self._padding = about["vocab_size"] - 1
        overlay: dict[str, Any] = {
            "pad_token_id": self._padding,
            "decoder": {"session_options": {"intra_op_num_threads": threads}},
        }
        config = genai.Config(str(folder))
        config.overlay(json.dumps({"model": overlay}))
        if device.startswith("cuda"):
            config.set_provider_option("cuda", "device_id", device.partition(":")[2] or "0")
        self.model = genai.Model(config)

    def generate(
        self, prompts: Sequence[Prompt], count: int, stops: bool = True, on_token: OnToken | None = None
    ) -> list[list[int]]:
        if len(prompts) > 1 and any(self._padding in prompt for prompt in prompts):
            return [self.generate([prompt], count, stops)[0] for prompt in prompts]
        generator = self._started(prompts, count, stops)
        steps: list[list[int]] = []
        while len(steps) < count and not generator.is_done():
            generator.generate_next_token()
            steps.append(generator.get_next_tokens().tolist())
            if on_token and on_token(steps[-1][0]):
                break
        return [self.rules.up_to_the_end(row) for row in zip(*steps, strict=True)]

    def feed(self, prompt: Prompt, answer: Sequence[int], on_logits: OnLogits) -> None:
        generator = self._started([prompt], len(answer), stops=True)
        on_logits(generator.get_logits().reshape(-1))
        for token in answer[:-1]:
            generator.append_tokens([token])
            on_logits(generator.get_logits().reshape(-1))

    def _started(self, prompts: Sequence[Prompt], count: int, stops: bool) -> Any:
        """Return a generator that has read the prompts. Its attention kernel needs them padded on the right."""
        longest = max(map(len, prompts))
        batch = np.full((len(prompts), longest), self._padding, np.int32)
        for row, prompt in zip(batch, prompts, strict=True):
            row[: len(prompt)] = prompt
        params = self._genai.GeneratorParams(self.model)
        total = longest + count
        params.set_search_options(batch_size=len(prompts), max_length=total, min_length=0 if stops else total)
        generator = self._genai.Generator(self.model, params)
        generator.append_tokens(batch)
        return generator
