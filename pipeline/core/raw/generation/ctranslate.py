"""Generation by CTranslate2, for causal language models, text-to-text models and Whisper."""

import json
import time
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .decoder import Decoder, OnLogits, OnToken, Prompt, TokenRules


class CTranslateDecoder(Decoder):
    """A converted model. CTranslate2 takes tokens by their names, which the model's folder lists by id."""

    def __init__(self, folder: Path, rules: TokenRules, *, device: str, threads: int, compute_type: str) -> None:
        import ctranslate2

        super().__init__(rules)
        self._library = ctranslate2
        kinds = {
            "causal": ctranslate2.Generator,
            "text_to_text": ctranslate2.Translator,
            "speech": ctranslate2.models.Whisper,
        }
        name, _, index = device.partition(":")
        self.model = kinds[rules.kind](
            str(folder), name, device_index=int(index or 0), compute_type=compute_type, intra_threads=threads
        )
        # Its threads take Python's lock to let go of a callback, which aborts a process that is already exiting.
        weakref.finalize(self, _wait_until_idle, self.model)
        self._names = json.loads(next(folder.glob("*vocabulary.json")).read_text(encoding="utf-8"))
        self._ids = {name: index for index, name in enumerate(self._names)}

    def generate(
        self, prompts: Sequence[Prompt], count: int, stops: bool = True, on_token: OnToken | None = None
    ) -> list[list[int]]:
        rules = self.rules
        if rules.kind == "speech":
            return self._transcribe(prompts, count, stops, on_token)
        given = len(rules.start_tokens[1:])
        options: dict[str, Any] = {
            "end_token": list(rules.end_tokens),
            "return_end_token": True,
            "suppress_sequences": [self._named([token]) for token in rules.suppressed if token < len(self._names)],
        }
        if on_token:
            options["callback"] = lambda step: step.step >= given and on_token(step.token_id)
        if rules.kind == "causal":
            results = self.model.generate_batch(
                [self._named(prompt) for prompt in prompts],
                max_length=count,
                min_length=0 if stops else count,
                include_prompt_in_result=False,
                **options,
            )
            return [result.sequences_ids[0][:count] for result in results]
        results = self._translate(prompts, (), count, min_decoding_length=0 if stops else given + count, **options)
        return [[self._ids[name] for name in result.hypotheses[0][given:]] for result in results]

    def feed(self, prompt: Prompt, answer: Sequence[int], on_logits: OnLogits) -> None:
        if self.rules.kind == "speech":
            encoded, (start,) = self._encoded([prompt])
            options: dict[str, Any] = {"suppress_blank": False, "suppress_tokens": [], "return_logits_vocab": True}
            (result,) = self._whisper(encoded, [[*start, *answer[:-1]]], len(answer), **options)
            for logits in result.logits[0][: len(answer)]:
                on_logits(self._as_array(logits))
            return
        given = len(self.rules.start_tokens[1:])

        def pass_on(step: Any) -> bool:
            if step.step >= given:
                on_logits(self._as_array(step.logits))
            return False

        options = {"return_logits_vocab": True, "callback": pass_on}
        if self.rules.kind == "text_to_text":
            self._translate([prompt], answer[:-1], len(answer), min_decoding_length=0, **options)
            return
        # A static prompt is read at once, as any prompt is. The start tokens are then forced one by one.
        self.model.generate_batch(
            [self._named([prompt[-1], *answer[:-1]])],
            static_prompt=self._named(prompt[:-1]) or None,
            cache_static_prompt=False,
            max_length=len(answer),
            end_token=list(self.rules.end_tokens),
            **options,
        )

    def _translate(self, prompts: Sequence[Prompt], forced: Sequence[int], count: int, **options: Any) -> Any:
        """Return a text-to-text model's results, whose answers begin with the start tokens and then `forced`."""
        start = self.rules.start_tokens[1:]
        prefix = self._named([*start, *forced])
        return self.model.translate_batch(
            [self._named(prompt) for prompt in prompts],
            [prefix] * len(prompts) if prefix else None,
            beam_size=1,
            max_input_length=0,
            max_decoding_length=len(start) + count,
            **options,
        )

    def _transcribe(self, clips: Sequence[Prompt], count: int, stops: bool, on_token: OnToken | None) -> Any:
        """Return Whisper's new tokens. The engine tells of no token until it has written them all."""
        rules = self.rules
        suppressed = [*rules.suppressed, *(() if stops else rules.end_tokens)]
        encoded, starts = self._encoded(clips)
        blank = bool(rules.suppressed_at_start)
        results = self._whisper(encoded, starts, count, suppress_tokens=suppressed, suppress_blank=blank)
        answers = [[*result.sequences_ids[0], *rules.end_tokens[:1]][:count] for result in results]
        for token in answers[0]:
            if on_token and on_token(token):
                break
        return answers

    def _whisper(self, encoded: Any, starts: list[list[int]], count: int, **options: Any) -> Any:
        # The engine writes at most half of `max_length`, and counts the start tokens against all of it.
        length = max(2 * count, count + len(self.rules.start_tokens) - 1)
        return self.model.generate(encoded, starts, beam_size=1, max_length=length, **options)

    def _encoded(self, clips: Sequence[Prompt]) -> tuple[Any, list[list[int]]]:
        """Return the encoder's output for the clips, and the start tokens of each, with its language."""
        features = self._library.StorageView.from_array(np.ascontiguousarray(np.stack(clips), np.float32))
        encoded = self.model.encode(features, to_cpu=False)
        starts = [list(self.rules.start_tokens) for _ in clips]
        if self.rules.languages:
            for start, likeliest_first in zip(starts, self.model.detect_language(encoded), strict=True):
                start[1] = self._ids[likeliest_first[0][0]]
        return encoded, starts

    def _named(self, tokens: Iterable[int]) -> list[str]:
        return [self._names[token] for token in tokens]

    def _as_array(self, logits: Any) -> Any:
        library = self._library
        return np.array(logits.to(library.DataType.float32).to_device(library.Device.cpu)).reshape(-1)


def _wait_until_idle(model: Any) -> None:
    while model.num_active_batches:
        time.sleep(0.001)
    time.sleep(0.01)
