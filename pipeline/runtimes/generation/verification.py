"""Checking that an engine generates as the model that it came from does, alone and in a padded batch."""

import math
from itertools import islice

import numpy as np

from pipeline.core import progress
from pipeline.core.errors import WrongAnswers
from pipeline.core.raw.generation.decoder import Prompt
from pipeline.core.settings.groups import INTEGER_PRECISIONS
from pipeline.data.dataset import Dataset
from pipeline.runtimes.conversion import converting
from pipeline.runtimes.runtime import Target
from pipeline.runtimes.verification import TOLERANCES
from pipeline.tasks.common.divergence import divergence
from pipeline.tasks.common.written_answers import writer_of
from pipeline.workload import Workload
from pipeline.workload.generation import prompts_in

# Each of two prompts is followed for this many tokens.
TOKENS = 6
# In a batch, rounding may let another token win, but not one that is this many standard deviations behind.
FAR_BEHIND = {"fp32": 0.05, "tf32": 0.1, "fp16": 0.2}
FAR_BEHIND_OTHERWISE = 1.0


def verified_decoder(converted: Workload, source: Workload, target: Target, samples: Dataset | None) -> Workload:
    """Return the converted workload with its logits' error noted. Raises WrongAnswers if it generates wrongly.

    What quantised weights lose is not judged here, but on the user's data.
    """
    progress.report("checking the conversion")
    prompts = _two_prompts(source, samples)
    count = min(TOKENS, source.new_tokens)
    with source.active():
        answers = source.decoder.generate(prompts, count, stops=False)
    precision = "fp32" if target.precision == "default" else target.precision
    if precision == "fp32" and target.device.type == "cuda":
        precision = "tf32"
    with converting("answering other prompts than the timed ones"):
        found = [divergence(converted, source, *pair) for pair in zip(prompts, answers, strict=True)]
        behind = _most_behind_in_a_batch(converted, prompts, count) if converted.batch_size > 1 else 0
    error = math.sqrt(sum(one.squared_error for one in found) / sum(one.squared_logits for one in found))
    allowed = math.inf if precision in INTEGER_PRECISIONS else TOLERANCES[precision]
    fault = None
    if not math.isfinite(error):
        fault = "its logits are not finite"
    elif error > allowed:
        fault = f"the relative error of its logits is {error:.3g}, and {allowed:g} is allowed"
    elif behind > FAR_BEHIND.get(precision, FAR_BEHIND_OTHERWISE):
        fault = "in a padded batch it writes other tokens than for each prompt alone"
    if fault:
        raise WrongAnswers(
            f"runtime={target.runtime} in {precision} gives wrong answers: {fault}. "
            "Use another runtime or a wider precision."
        )
    return converted.noting(figures={"runtime.relative_error": error})


def _two_prompts(source: Workload, samples: Dataset | None) -> list[Prompt]:
    """Return two of the user's prompts, or else random ones. Two of tokens differ in length, so that one is padded."""
    prompts = prompts_in(source.make_inputs(2))
    if samples:
        writer = writer_of(source)
        readable = (sample for sample in samples.load(samples.order(0)[:8]) if sample is not None)
        prompts = [writer.prompts_of(sample)[0] for sample in islice(readable, 2)] + prompts
    first, second = prompts[:2]
    if first.ndim == 1 and len(first) == len(second) > 1:
        second = second[len(second) // 2 :]
    return [first, second]


def _most_behind_in_a_batch(converted: Workload, prompts: list[Prompt], count: int) -> float:
    """Return how far behind the best token, for a prompt alone, the worst choice of a batch is."""
    decoder = converted.decoder
    rules = decoder.rules
    never = [*rules.end_tokens, *rules.suppressed, *rules.suppressed_at_start]
    behind = [0.0]
    with converted.active():
        for prompt, answer in zip(prompts, decoder.generate(prompts, count, stops=False), strict=True):
            steps: list[np.ndarray] = []
            decoder.feed(prompt, answer, lambda logits, steps=steps: steps.append(logits.astype(float)))  # type: ignore[misc]
            for logits, token in zip(steps, answer, strict=True):
                allowed = np.delete(logits, [one for one in never if one < len(logits)])
                behind.append((allowed.max() - logits[token]) / allowed.std())
    return float(max(behind))
