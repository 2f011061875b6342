"""A model of transformers that generates: its rules for tokens, its prompts, and its first step as one call."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from pipeline.core.errors import UserError
from pipeline.core.raw.generation.decoder import Prompt, TokenRules
from pipeline.core.raw.generation.prompts import PromptProcessor
from pipeline.core.raw.processor import TextProcessor
from pipeline.workload.generation import prompts_in

# The logits of this many tokens are computed at once. At a large vocabulary they take 80 MB.
TOKENS_AT_ONCE = 128
# A model's generation config may ask for these, and each has this value in greedy decoding.
_GREEDY = {"do_sample": False, "num_beams": 1, "repetition_penalty": 1, "no_repeat_ngram_size": 0, "min_length": 0}


class Generating(nn.Module):
    """A model whose `forward` gives the logits of its first new token, and whose `decoder` writes whole answers."""

    def __init__(self, model: Any, rules: TokenRules) -> None:
        super().__init__()
        self.model: Any = model
        self.rules = rules

    @property
    def decoder(self) -> Any:
        """The decoder that calls transformers' `generate`."""
        from pipeline.core.raw.generation.pytorch import PyTorchDecoder

        return PyTorchDecoder(self.model, self.rules)

    def forward(self, **inputs: Any) -> dict[str, torch.Tensor]:
        return {"logits": self._last_logits(self.decoder.inputs_for(prompts_in(inputs)), 1)[:, 0]}

    def logits_before(self, prompt: Prompt, answer: Sequence[int]) -> Iterator[torch.Tensor]:
        """Yield the logits before each token of the answer. They come from whole passes, without a cache."""
        inputs = self.decoder.inputs_for([prompt])
        name = "input_ids" if self.rules.kind == "causal" else "decoder_input_ids"
        if self.rules.kind == "causal":
            del inputs["attention_mask"]
        for start in range(0, len(answer), TOKENS_AT_ONCE):
            end = min(start + TOKENS_AT_ONCE, len(answer))
            tokens = torch.cat([inputs[name], inputs[name].new_tensor([answer[: end - 1]])], dim=1)
            yield from self._last_logits(inputs | {name: tokens}, end - start)[0].float().cpu()

    def cached_values_per_token(self, prompt: Prompt) -> int | None:
        """Return how many keys and values each token adds to the cache, or None if it is no such cache."""
        from transformers import Cache

        outputs = self.model(**self.decoder.inputs_for([prompt]), use_cache=True)
        cache = next((value for value in outputs.values() if isinstance(value, Cache)), None)
        layers = getattr(getattr(cache, "self_attention_cache", cache), "layers", ())
        tensors = [getattr(layer, name, None) for layer in layers for name in ("keys", "values")]
        return sum(tensor[0, :, 0].numel() for tensor in tensors if tensor is not None and tensor.ndim == 4) or None

    def _last_logits(self, inputs: dict[str, Any], count: int) -> torch.Tensor:
        takes_count = "logits_to_keep" in inspect.signature(self.model.forward).parameters
        options = {"logits_to_keep": count} if takes_count else {}
        return self.model(**inputs, **options, use_cache=False).logits[:, -count:]


def notes_on_decoding(model: Any) -> list[str]:
    """Return a note if the model's own generation config asks for more than greedy decoding."""
    config = model.generation_config
    asked = [name for name, greedy in _GREEDY.items() if getattr(config, name, None) not in (None, greedy)]
    if not asked:
        return []
    return [f"Every engine decodes greedily, as the export does, without the model's own {', '.join(asked)}."]


def for_prompts(processor: TextProcessor, model: Any, new_tokens: int) -> PromptProcessor:
    """Return the processor for prompts, with a limit that leaves room for the answer."""
    is_causal = not model.config.is_encoder_decoder
    positions = _positions_of(model)
    limit = (positions and positions - new_tokens) if is_causal else processor.limit
    prompts = PromptProcessor(**vars(processor), has_chat_template=bool(processor.library.chat_template))
    return replace(prompts, names=("input_ids", "attention_mask"), limit=limit)


def check_room(model: Any, new_tokens: int) -> None:
    """Raise UserError if the model has no room for so many new tokens, whatever the prompt."""
    rules = rules_of(model, None)
    if rules.positions and new_tokens > (most := rules.positions - max(len(rules.start_tokens), 1)):
        raise UserError(
            f"max_new_tokens={new_tokens} leaves no room for a prompt in this model's context of "
            f"{rules.positions:,} tokens. Use at most max_new_tokens={most // 2}."
        )


def _positions_of(model: Any) -> int | None:
    config = model.config.get_text_config(decoder=True)
    names = ("max_target_positions", "max_position_embeddings", "max_seq_len")
    return next((value for name in names if (value := getattr(config, name, None)) and value > 0), None)


def rules_of(model: Any, tokenizer: Any) -> TokenRules:
    """Return the rules that the model's generation config gives, or else its config or its tokenizer."""

    def setting(name: str) -> Any:
        found = (getattr(place, name, None) for place in (model.generation_config, model.config, tokenizer))
        return next((value for value in found if value is not None), None)

    ends = setting("eos_token_id")
    ends = [ends] if isinstance(ends, int) else list(ends or ())
    vocabulary = model.get_output_embeddings().weight.shape[0]
    ends = [token for token in ends if token < vocabulary]
    padding = next((token for token in (setting("pad_token_id"), *ends) if token is not None), 0)
    banned = [words[0] for words in setting("bad_words_ids") or () if len(words) == 1]
    rules = TokenRules(
        kind="causal",
        end_tokens=ends,
        pad_token=padding if 0 <= padding < vocabulary else 0,
        positions=_positions_of(model),
    )
    if not model.config.is_encoder_decoder:
        return rules
    start = [
        next(token for token in (*map(setting, ("decoder_start_token_id", "bos_token_id")), 0) if token is not None)
    ]
    rules = replace(rules, suppressed=[*(setting("suppress_tokens") or ()), *banned])
    if model.main_input_name == "input_ids":
        forced = setting("forced_bos_token_id")
        return replace(rules, kind="text_to_text", start_tokens=start if forced is None else [*start, forced])
    # Whisper's decoder begins with the language, the task, and a token that turns timestamps off.
    languages = dict(setting("lang_to_id") or {})
    if languages:
        language = _language_token(setting("language"), languages)
        start += [language or min(languages.values()), setting("task_to_id")[setting("task") or "transcribe"]]
        rules = replace(rules, languages=() if language else sorted(languages.values()))
    if (no_timestamps := setting("no_timestamps_token_id")) is not None:
        start.append(no_timestamps)
    at_start = list(setting("begin_suppress_tokens") or ())
    return replace(rules, kind="speech", start_tokens=start, suppressed_at_start=at_start)


def _language_token(language: str | None, tokens: dict[str, int]) -> int | None:
    """Return the token of the one language that a Whisper model was saved for, if there is one."""
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    name = (language or "").lower().strip("<|>")
    return tokens.get(f"<|{TO_LANGUAGE_CODE.get(name, name)}|>")
