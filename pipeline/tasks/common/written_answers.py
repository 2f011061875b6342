"""Letting a model that generates answer a dataset, as its export would."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from pipeline.core.raw.generation.writer import Writer
from pipeline.data.dataset import Dataset
from pipeline.workload import Workload

# PyTorch writes this many answers in little more than the time of one, and the same answers but for rounding.
ANSWERS_AT_ONCE = 16
# The samples of this many batches are sorted by length together.
SORTED_BATCHES = 4
# A batch holds fewer answers if its prompts would have more tokens than this.
TOKENS_AT_ONCE = 4096


def writer_of(workload: Workload) -> Writer:
    """Return the workload's writer. A transcript goes on to its end, however few tokens are timed."""
    rules = workload.decoder.rules
    most = rules.positions // 2 if rules.kind == "speech" and rules.positions else workload.new_tokens
    return Writer(workload.decoder, workload.source.processor, workload.batch_size, most)


def written_answers(dataset: Dataset, workload: Workload) -> Iterator[tuple[int, list[list[int]]]]:
    """Yield the index of each readable sample, with the new tokens for its prompt or for each piece of its clip."""
    writer = writer_of(workload)
    if workload.engine is None:
        longest = int(workload.figures.get("longest_prompt", TOKENS_AT_ONCE // 4))
        size = max(min(ANSWERS_AT_ONCE, TOKENS_AT_ONCE // longest), 1)
        writer = Writer(writer.decoder, writer.processor, size, writer.max_new_tokens)
    samples = ((index, sample) for index, sample in enumerate(dataset.load(range(len(dataset)))) if sample is not None)
    pool: list[tuple[int, Any]]
    while pool := list(islice(samples, SORTED_BATCHES * writer.batch_size)):
        pieces = [writer.prompts_of(sample) for _, sample in pool]
        with workload.active():
            answers = iter(writer.answers([prompt for prompts in pieces for prompt in prompts]))
        for (index, _), prompts in zip(pool, pieces, strict=True):
            yield index, [next(answers) for _ in prompts]
