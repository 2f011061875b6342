"""Timing an export against the original as a user calls each: from texts or files to answers."""

import random
import runpy
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch

from pipeline.core.raw.predictor import RawPredictor
from pipeline.core.settings import Settings
from pipeline.core.settings.sections import MeasureSettings
from pipeline.core.stats.paired import paired_ratio
from pipeline.core.stats.stopping import undisturbed
from pipeline.data.image_preprocessing import preprocessor_for
from pipeline.data.modalities import modality_of
from pipeline.data.raw_samples import image_shape
from pipeline.export.check import as_array
from pipeline.export.loader import LOADER
from pipeline.export.manifest import EndToEnd
from pipeline.export.raw_inputs import FOLDER
from pipeline.export.samples import user_items
from pipeline.measure.clocks import Call, clock_for
from pipeline.measure.disturbance import Disturbances
from pipeline.scenarios.rounds import answers, together
from pipeline.scenarios.rounds.rounds import TimingRecord, run_rounds
from pipeline.tasks.common.written_answers import writer_of
from pipeline.workload import Workload
from pipeline.workload.tensors import bind_module, tensors_in, with_tensors

# The rounds take at most this long, or the job's own time if that is less.
MAX_SECONDS = 4.0
# The rounds go through this many batches of the user's samples.
BATCHES = 16
MOST_ITEMS = 256


def time_end_to_end(original: Workload, settings: Settings, folder: Path, takes_raw: bool) -> EndToEnd | None:
    """Return the export's times beside the original's, or None if the machine was too busy."""
    sys.dont_write_bytecode = True  # Nothing may be added to the folder.
    loader = runpy.run_path(str(folder / LOADER))
    lead_in_ms = answers.SPINNING_MS if original.new_tokens else together.SPINNING_MS
    new_record = partial(TimingRecord, lead_in_ms=lead_in_ms if original.device.type == "cpu" else 0)
    threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as scratch:
        pairs = []
        if takes_raw:
            batches = _batches_of_items(original, settings, Path(scratch))
            sides = _from_raw(original, settings, folder, loader["load"](raw=True))
            pairs.append([new_record(partial(side, batches[0]), of_round=_by_round(side, batches)) for side in sides])
        if not original.new_tokens:
            with np.load(folder / "example.npz") as example:
                inputs = loader["from_arrays"]([example[f"input.{name}"] for name in loader["INPUTS"]])
            pairs.append([new_record(original.bind()), new_record(partial(loader["load"](), *inputs))])
        # An export that runs in PyTorch has set the threads and flags that it needs.
        for before, _ in pairs:
            before.active = original.replace(flags=replace(original.flags, threads=threads)).active
        for record in (record for pair in pairs for record in pair):
            record.warms_up_in_one_call = bool(original.new_tokens)
        disturbances = Disturbances()
        measure = MeasureSettings(min(MAX_SECONDS, settings.measure.max_seconds), settings.measure.threshold)
        records = [record for pair in pairs for record in pair]
        clock = clock_for(original.device, own_streams=True)
        run_rounds(records, clock, measure, random.Random(), disturbances, (records[0], records[1]))
    rounds = len(records[0].turns_ms)
    disturbed = disturbances.disturbed(rounds) if disturbances.can_tell else None
    if disturbed and undisturbed(range(rounds), disturbed) is None:
        return None

    def latency_ms(record: TimingRecord) -> float:
        return median(undisturbed(record.rounds_ms, disturbed) or record.rounds_ms)

    ratios = [paired_ratio(before.rounds_ms, after.rounds_ms, disturbed) for before, after in pairs]
    found = EndToEnd(
        inputs="raw" if takes_raw else "tensors",
        batch_size=original.batch_size,
        rounds=rounds,
        latency_ms=latency_ms(records[1]),
        original_latency_ms=latency_ms(records[0]),
        speedup=ratios[0].estimate,
        speedup_low=ratios[0].low,
        speedup_high=ratios[0].high,
    )
    if original.new_tokens:
        return found
    model = ratios[-1]
    return replace(
        found, model_latency_ms=latency_ms(records[-1]), model_speedup=model.estimate, model_speedup_high=model.high
    )


def _by_round(side: Callable[[Any], Any], batches: Sequence[Any]) -> Callable[[int], tuple[int, Call]]:
    """Return what gives each round its call. A batch's number stands for its length, so that a new one is rehearsed."""
    return lambda round_: (round_ % len(batches), partial(side, batches[round_ % len(batches)]))


def _batches_of_items(original: Workload, settings: Settings, scratch: Path) -> list[list[Any]]:
    """Return batches of the user's texts or files, or else of a made-up one."""
    size = original.batch_size
    items = user_items(original, settings, min(BATCHES * size, MOST_ITEMS))
    if not items:
        processor = None if settings.data.transform else original.source.processor
        modality = modality_of(processor)
        items = [modality.sample_for_a_check(processor, tuple(tensors_in(original.inputs)[0].shape), scratch)]
        if modality.name == "text":
            length = max(original.sizes_of(original.inputs), default=1)
            items = [modality.random_sample(processor, np.random.default_rng(0), length)]
    starts = range(0, max(len(items) - size, 0) + 1, size)
    return [[items[(start + place) % len(items)] for place in range(size)] for start in starts]


def _from_raw(original: Workload, settings: Settings, folder: Path, export: Any) -> list[Callable[[Any], Any]]:
    """Return the original and the export, each as a function of one batch of items."""
    if original.new_tokens:
        return [partial(_whole_answers, writer, original.new_tokens) for writer in (writer_of(original), export)]

    def on_arrays(arrays: list[Any]) -> list[Any]:
        inputs = original.conformed(with_tensors(original.inputs, map(torch.as_tensor, arrays)))
        return list(map(as_array, tensors_in(bind_module(original.model, inputs)())))

    # It has the export's batching and decoding, and the preprocessing of its own library.
    predictor = replace(RawPredictor.load(folder / FOLDER, on_arrays, torch.get_num_threads()), filled_to=None)
    if predictor.processor:
        return [replace(predictor, processor=original.source.processor), export]
    images = preprocessor_for(original.source, image_shape(original), settings.data.transform, settings.project)
    return [replace(predictor, transform=images.apply), export]


def _whole_answers(writer: Any, tokens: int, items: Sequence[Any]) -> list[str]:
    """Return the answers to the items, each of the same number of tokens, so that both sides do the same work."""
    given = [getattr(item, "messages", None) or item for item in items]
    # Made-up words may come to more tokens than were drawn.
    prompts = [writer.prompts_of(item)[0][: writer.processor.limit] for item in given]
    return list(map(writer.text_of, writer.decoder.generate(prompts, tokens, stops=False)))
