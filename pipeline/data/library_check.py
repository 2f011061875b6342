"""Checking our way from a raw sample to a model's answer against the way of the model's own library."""

from typing import Any

import torch

from pipeline.core.errors import UserError, is_out_of_memory
from pipeline.data.dataset import Dataset
from pipeline.data.raw_samples import as_tensors
from pipeline.models.identity import seeded
from pipeline.models.probe import call_model
from pipeline.workload import Workload
from pipeline.workload.tensors import relative_error, tensors_in

# The samples to check are chosen among this many.
SAMPLES_LOOKED_AT = 32
# The library tokenises a whole text before it cuts it, which for a longer one would take too much memory.
MOST_CHARACTERS = 50_000
# Both ways run the same weights in the same precision, so they may differ only by rounding.
TOLERANCES = {torch.float16: 0.02, torch.bfloat16: 0.1}
FP32_TOLERANCE = 1e-3


def samples_to_check(model: Workload, dataset: Dataset) -> dict[str, Any]:
    """Return a few of the dataset's raw samples by their names: the shortest, the longest and one between."""
    if model.source.library_route is None or not dataset.gives_raw_samples:
        return {}
    indices = dataset.order(0)[:SAMPLES_LOOKED_AT]
    samples = {}
    for index, sample in zip(indices, dataset.load(indices), strict=True):
        texts = sample if isinstance(sample, tuple) else [sample]
        if sample is not None and not any(isinstance(text, str) and len(text) > MOST_CHARACTERS for text in texts):
            samples[index] = sample
    by_length = sorted(samples, key=lambda index: dataset.length_of(samples[index]))
    chosen = [by_length[0], by_length[len(by_length) // 2], by_length[-1]] if by_length else []
    return {dataset.sample_name(index): samples[index] for index in chosen}


def library_answer(model: Workload, sample: Any) -> list[torch.Tensor] | None:
    """Return the library's outputs for a sample, or None if it cannot answer it, as a clip of a few milliseconds."""
    assert model.source.library_route
    try:
        with torch.no_grad(), seeded(0):
            return model.source.library_route(sample)
    except (ValueError, RuntimeError, IndexError, TypeError) as error:
        if is_out_of_memory(error):
            raise
        return None


def check_against_library(model: Workload, dataset: Dataset) -> None:
    """Raise UserError if the model as it is measured here answers the user's samples otherwise than in its library."""
    processor = model.source.processor
    for name, sample in samples_to_check(model, dataset).items():
        assert processor
        wanted = library_answer(model, sample)
        if wanted is None:
            continue
        with seeded(0):
            got = tensors_in(call_model(model, as_tensors(processor([sample]))))
        error = relative_error(got, wanted) or 0
        allowed = TOLERANCES.get(next(model.model.parameters()).dtype, FP32_TOLERANCE)
        if error > allowed + 3 * model.source.probe.variation:
            shapes = [[list(tensor.shape) for tensor in outputs] for outputs in (got, wanted)]
            difference = f"by {error:.2g}" if shapes[0] == shapes[1] else "in shape, {} against {}".format(*shapes)
            raise UserError(
                f"For {name} of {dataset.name}, the model's answer here differs from its own library's {difference}, "
                "so no score of it could be trusted. Build the model and its data in your own code, as "
                "model=file.py:callable and data.eval=file.py:callable."
            )
