"""Generation by transformers' own `generate`, which is the reference for every other engine."""

import copy
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np
import torch
import transformers

from .decoder import Decoder, OnLogits, OnToken, Prompt, TokenRules

# A static cache grows in steps of this many tokens, since each new size is compiled anew.
CACHE_STEP = 128


class PyTorchDecoder(Decoder):
    """A model of transformers, without the sampling, beams or penalties that its own config may ask for."""

    def __init__(self, model: Any, rules: TokenRules) -> None:
        super().__init__(rules)
        # The copy shares the layers and their weights. `generate` fills whatever it is not told from this config.
        self.model = copy.copy(model)
        self.model.generation_config = transformers.GenerationConfig()

    @classmethod
    def load(cls, folder: Path, rules: TokenRules, *, device: str, threads: int, **saved: Any) -> "PyTorchDecoder":
        """Return the decoder of a model that `save_pretrained` wrote."""
        torch.set_num_threads(threads)
        if saved["tf32"] is not None:
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = saved["tf32"]
        transformers.logging.disable_progress_bar()
        options = {"local_files_only": True, "trust_remote_code": saved["remote_code"]}
        model = getattr(transformers, saved["auto_class"]).from_pretrained(folder, dtype=saved["dtype"], **options)
        model = model.to(device).requires_grad_(False)
        if compiled := saved.get("compiled"):
            return CompiledDecoder(model, rules, **compiled)
        return cls(model, rules)

    def generate(
        self, prompts: Sequence[Prompt], count: int, stops: bool = True, on_token: OnToken | None = None
    ) -> list[list[int]]:
        def is_cancelled(tokens: torch.Tensor, scores: Any, **_: Any) -> torch.Tensor:
            assert on_token
            return tokens.new_full((len(tokens),), on_token(int(tokens[0, -1])), dtype=torch.bool)

        options = {
            "min_new_tokens": None if stops else count,
            "eos_token_id": list(self.rules.end_tokens) or None,
            "suppress_tokens": list(self.rules.suppressed) or None,
            "begin_suppress_tokens": list(self.rules.suppressed_at_start) or None,
        }
        rows = self._generate(prompts, count, options, stopping_criteria=[is_cancelled] if on_token else None)
        return [self.rules.up_to_the_end(row) for row in rows]

    def feed(self, prompt: Prompt, answer: Sequence[int], on_logits: OnLogits) -> None:
        remaining = iter(answer)

        def force_next_token(_: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
            on_logits(logits[0].float().numpy(force=True))
            forced = torch.zeros_like(logits)
            forced[0, next(remaining)] = 1
            return forced

        self._generate([prompt], len(answer), {}, logits_processor=[force_next_token])

    @torch.no_grad()
    def inputs_for(self, prompts: Sequence[Prompt]) -> dict[str, Any]:
        """Return the model's arguments for the first new token. An encoder-decoder's encoder runs here, once."""
        model, rules = self.model, self.rules
        inputs: dict[str, Any]
        if rules.kind == "speech":
            inputs = {"input_features": torch.as_tensor(np.stack(prompts), dtype=model.dtype, device=model.device)}
        else:
            # A decoder goes on from the last position, so its padding must come first.
            side = "left" if rules.kind == "causal" else "right"
            rows = [torch.as_tensor(prompt, dtype=torch.long) for prompt in prompts]
            padded = torch.nn.utils.rnn.pad_sequence(rows, True, -1, side).to(model.device)
            inputs = {"input_ids": padded.where(padded >= 0, rules.pad_token), "attention_mask": (padded >= 0).long()}
        if rules.kind == "causal":
            return inputs
        encoded = {"encoder_outputs": model.get_encoder()(**inputs, return_dict=True)}
        start = torch.tensor([rules.start_tokens] * len(prompts), device=model.device)
        if rules.languages:
            languages = torch.tensor(rules.languages, device=model.device)
            logits = model(**encoded, decoder_input_ids=start[:, :1], use_cache=False).logits[:, -1]
            start[:, 1] = languages[logits[:, languages].argmax(dim=1)]
        mask = {"attention_mask": inputs["attention_mask"]} if "attention_mask" in inputs else {}
        return encoded | mask | {"decoder_input_ids": start}

    def _generate(self, prompts: Sequence[Prompt], count: int, options: dict[str, Any], **hooks: Any) -> Any:
        """Return the new tokens of each prompt, as lists."""
        inputs = self.inputs_for(prompts)
        given = inputs["input_ids" if self.rules.kind == "causal" else "decoder_input_ids"].shape[1]
        config = transformers.GenerationConfig(
            max_new_tokens=count,
            do_sample=False,
            use_cache=True,
            pad_token_id=self.rules.pad_token,
            decoder_start_token_id=next(iter(self.rules.start_tokens), None),
            **self._cache_options(given + count),
            **options,
        )
        # Whisper's own `generate` would go on to further segments of the clip, and run its encoder again.
        generate = transformers.GenerationMixin.generate if self.rules.kind == "speech" else type(self.model).generate
        return generate(self.model, **inputs, generation_config=config, **hooks)[:, given:].tolist()

    def _cache_options(self, tokens: int) -> dict[str, Any]:
        """Return the options that choose the cache for a sequence of so many tokens."""
        return {"disable_compile": True}


class CompiledDecoder(PyTorchDecoder):
    """A decoder with a static cache, whose steps after the first are compiled. Prompts of any length stay eager."""

    def __init__(self, model: Any, rules: TokenRules, mode: str | None, cache_tokens: int) -> None:
        super().__init__(model, rules)
        self.mode = mode
        self.cache_tokens = cache_tokens
        eager = model.forward
        compiled = torch.compile(eager, mode=mode)
        self.model.forward = _after_the_first_step(eager, compiled)

    def _cache_options(self, tokens: int) -> dict[str, Any]:
        self.cache_tokens = max(self.cache_tokens, tokens)
        size = -(-self.cache_tokens // CACHE_STEP) * CACHE_STEP
        return {"cache_implementation": "static", "max_cache_len": size, "disable_compile": True}


def _after_the_first_step(eager: Callable[..., Any], compiled: Callable[..., Any]) -> Callable[..., Any]:
    """Return a `forward` that is compiled once the cache that it is given has been filled by an earlier call."""
    filled: WeakSet[Any] = WeakSet()

    @wraps(eager)
    def forward(*arguments: Any, **options: Any) -> Any:
        cache = next((value for value in options.values() if isinstance(value, transformers.Cache)), None)
        if cache is not None and cache in filled:
            return compiled(*arguments, **options)
        if cache is not None:
            filled.add(cache)
        return eager(*arguments, **options)

    return forward
