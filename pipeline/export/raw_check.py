"""The raw inputs on which an export is tried, and what it must give for them."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from pipeline.core.errors import UserError
from pipeline.core.settings import Settings
from pipeline.data.library_check import library_answer, samples_to_check
from pipeline.data.model_inputs import timed_dataset
from pipeline.data.raw_samples import encoder_for
from pipeline.export.raw_inputs import fixed_length
from pipeline.tasks.common.predictions import Predictor
from pipeline.workload import Workload
from pipeline.workload.tensors import tensors_in


@dataclass(frozen=True)
class RawCall:
    """Texts, images or clips, with the model's outputs for each of them alone."""

    items: list[Any]
    outputs: list[list[torch.Tensor]]


def raw_call(workload: Workload, settings: Settings, scratch: Path) -> RawCall | None:
    """Return a made-up item and a few of the user's samples, with their right outputs. Files go into `scratch`.

    The outputs are those of the model's own library, unless the job changed its answers on purpose. Then they are the
    measured workload's. Return None for a transform that takes only images of some size.
    """
    encoder = encoder_for("An image", workload, settings.data.transform, settings.project)
    shape = tuple(tensors_in(workload.inputs)[0].shape)
    items = [encoder.modality.sample_for_a_check(encoder.processor, shape, scratch)]
    with suppress(UserError):  # An export must work without the data.
        if dataset := timed_dataset(workload, settings.data, settings.project):
            items += samples_to_check(workload, dataset).values()
    length = fixed_length(workload)
    asks_library = encoder.processor and workload.source.library_route and not length and _keeps_answers(settings)
    predict = Predictor(workload, size=1)
    outputs = []
    try:
        for sample in map(encoder.read, items):
            from_library = library_answer(workload, sample) if asks_library else None
            outputs.append(from_library or tensors_in(predict(encoder.encode([sample], length))))
    except UserError:
        return None
    return RawCall(items, outputs)


def _keeps_answers(settings: Settings) -> bool:
    """Return whether the job's stages leave the model's answers as they were, but for rounding in fp32."""
    are_built_in = all(settings.stage[name]["_target_"].startswith("pipeline.stages.") for name in settings.stages)
    return are_built_in and not settings.prune and settings.precision in ("default", "fp32")
