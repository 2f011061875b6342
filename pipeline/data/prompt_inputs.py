"""What a model that generates is timed on, and whether its prompts and answers fit its context and the memory."""

from dataclasses import replace
from pathlib import Path

import torch
from jinja2 import TemplateError

from pipeline.core.cache import Cache, digest
from pipeline.core.errors import UserError
from pipeline.core.raw.generation.prompts import PromptProcessor
from pipeline.core.settings import Settings
from pipeline.data.dataset import Dataset
from pipeline.data.model_inputs import timed_dataset
from pipeline.data.synthetic import processed_inputs
from pipeline.data.timed_batches import TimedBatches
from pipeline.models.hugging_face.generating import Generating
from pipeline.models.hugging_face.room import memory_bytes
from pipeline.models.layers import size_bytes
from pipeline.workload import Workload
from pipeline.workload.generation import prompts_in
from pipeline.workload.tensors import Inputs

CACHE_BYTES = "kv_cache_bytes_per_token"


def with_prompts(workload: Workload, settings: Settings) -> Workload:
    """Return the workload whose call is an answer to the user's prompts, or to random tokens of `length`."""
    model = workload.model
    assert isinstance(model, Generating)
    workload = workload.replace(new_tokens=settings.max_new_tokens)
    with workload.active():
        values = model.cached_values_per_token(prompts_in(workload.inputs)[0])
    if values:
        workload = workload.noting(figures={CACHE_BYTES: values * model.model.dtype.itemsize})
    processor = workload.source.processor
    if not isinstance(processor, PromptProcessor):
        if settings.length:
            raise UserError("This model pads every clip to the same length, so length would change nothing. Drop it.")
        return workload
    length = settings.length
    if length and processor.limit and length > processor.limit:
        raise UserError(f"length={length} is too long: {_limit_words(workload)}. Lower it{_or_fewer_tokens(workload)}.")
    probe = replace(workload.source.probe, length_axes=(1, 1))
    workload = workload.replace(source=replace(workload.source, probe=probe))
    dataset = timed_dataset(workload, settings.data, settings.project)
    longest = longest_prompt(dataset, workload, settings.project.cache) if dataset else 0
    batches = TimedBatches(dataset, workload) if dataset and not length else None

    def make_inputs(size: int) -> Inputs:
        tokens = workload.sizes_of(batches.batch(size, 0))[0] if batches else length
        return processed_inputs(processor, settings.seed, tokens).example(size)

    workload = workload.replace(inputs=make_inputs(1), make_inputs=make_inputs, real_batches=batches)
    (tokens,) = workload.sizes_of(workload.inputs)
    workload = workload.noting(figures={"longest_prompt": max(longest, tokens)})
    _check_cache_fits(workload, settings, longest if batches else tokens)
    if dataset and batches:
        return workload.noting(facts={"timed_on": digest(dataset.key)[:16]})
    if length:
        return workload
    return workload.noting(f"It was timed on {tokens} random tokens; data.eval or length changes that.")


def longest_prompt(dataset: Dataset, workload: Workload, cache: Cache) -> int:
    """Return the tokens of the dataset's longest prompt. Raise UserError for one that the model cannot be given."""
    processor = workload.source.processor
    assert processor

    def fill(entry: Path) -> None:
        longest = 0
        for index in range(len(dataset)):
            where = f"{dataset.sample_name(index).capitalize()} of {dataset.name}"
            try:
                sample = dataset.sample(index)
            except (ValueError, TypeError, TemplateError) as error:
                raise UserError(
                    f"{where} cannot be made a prompt. {str(error).rstrip('.')}. Change that row."
                ) from None
            tokens = 0 if sample is None else dataset.length_of(sample)
            if processor.limit and tokens > processor.limit:
                count = f"{tokens:,}" if tokens <= 2 * processor.limit else f"{tokens:,} or more"
                raise UserError(
                    f"{where} has {count} tokens, and {_limit_words(workload)}. "
                    f"Shorten that prompt{_or_fewer_tokens(workload)}."
                )
            longest = max(longest, tokens)
        (entry / "tokens").write_text(str(longest))

    return int((cache.entry("prompts", (dataset.key, processor.limit), fill) / "tokens").read_text())


def _limit_words(workload: Workload) -> str:
    """Return how long a prompt may be and why, as part of a sentence."""
    rules = workload.decoder.rules
    assert workload.source.processor
    limit = workload.source.processor.limit
    if rules.kind != "causal":
        return f"the model reads at most {limit:,}"
    return f"the model's context of {rules.positions:,} leaves {limit:,} beside max_new_tokens={workload.new_tokens}"


def _or_fewer_tokens(workload: Workload) -> str:
    return ", or lower max_new_tokens" if workload.decoder.rules.kind == "causal" else ""


def _check_cache_fits(workload: Workload, settings: Settings, prompt_tokens: int) -> None:
    """Raise UserError if the weights and the cache of one batch cannot be in this machine's memory together."""
    batch_size = settings.batch_size if "batching" in settings.stages else 1
    tokens = workload.new_tokens + (prompt_tokens if workload.decoder.rules.kind == "causal" else 0)
    cache = batch_size * tokens * workload.figures.get(CACHE_BYTES, 0)
    weights = size_bytes(list(workload.model.parameters()))
    if _runs_on_the_cpu(settings) and weights + cache > (memory := memory_bytes()):
        raise UserError(
            f"The keys and values of {batch_size:,} answers of {tokens:,} tokens take {cache / 1e9:,.1f} GB beside "
            f"{weights / 1e9:,.1f} GB of weights, and this machine has {memory / 1e9:,.1f} GB. Lower batch_size."
        )


def _runs_on_the_cpu(settings: Settings) -> bool:
    return settings.device == "cpu" or (settings.device == "auto" and not torch.accelerator.is_available())
