"""Writing the export of a model that generates. It runs the very decoder that was measured."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from pipeline.core.raw.generation.writer import SETTINGS
from pipeline.core.settings import Settings
from pipeline.data.modalities import modality_of
from pipeline.export.check import RAW, Expected
from pipeline.export.loader import LOADER, rendered
from pipeline.export.raw_inputs import FOLDER, RawInputs, copy_raw_code, with_saved_processor
from pipeline.export.samples import user_items
from pipeline.runtimes.generation.engine import ConvertedDecoder, SavedDecoder
from pipeline.runtimes.generation.pytorch import save_for_pytorch
from pipeline.runtimes.runtime import LOADERS, Target
from pipeline.tasks.common.written_answers import writer_of
from pipeline.workload import Workload
from pipeline.workload.generation import prompts_in

# load.py compares this many tokens of each answer with the measured model's.
CHECKED_TOKENS = 4
CHECKED_ITEMS = 3
# Any other token is off by far more than this, and a spectrogram that was computed in another order by less.
ALLOWED_ERROR = 1e-5
SPECTROGRAM_ERROR = 1e-3


def write_generator(
    workload: Workload, settings: Settings, target: Target, folder: Path, scratch: Path
) -> tuple[SavedDecoder, RawInputs, Expected]:
    """Fill the folder. Return what loads its model, what it takes, and what its check should find."""
    if isinstance(workload.engine, ConvertedDecoder):
        saved = workload.engine.save(folder / "model")
    else:
        saved = save_for_pytorch(workload, target, folder / "model")
    writer = writer_of(workload)
    modality = modality_of(workload.source.processor)
    copy_raw_code(folder / FOLDER, generates=True)
    raw = with_saved_processor(RawInputs(modality, (), modality.example, True), workload, settings, folder / FOLDER)
    plain = {
        "decoder": f"{saved.decoder.__module__.rpartition('.')[2]}:{saved.decoder.__name__}",
        "options": saved.options,
        "rules": asdict(writer.decoder.rules),
        "batch_size": writer.batch_size,
        "new_tokens": writer.max_new_tokens,
    }
    (folder / FOLDER / SETTINGS).write_text(json.dumps(plain, indent=2), encoding="utf-8")
    checked = min(CHECKED_TOKENS, workload.new_tokens)
    values = {"takes": modality.name, "new_tokens": workload.new_tokens, "checked_tokens": checked}
    (folder / LOADER).write_text(rendered(LOADERS / "generation.py.jinja", **values), encoding="utf-8")

    timed = prompts_in(workload.inputs)
    made_up = "a" if modality.name == "text" else modality.sample_for_a_check(writer.processor, (), scratch)
    items = [made_up, *user_items(workload, settings, CHECKED_ITEMS)]
    prompts = [writer.prompts_of(item)[0] for item in items]
    with workload.active():
        tokens = writer.decoder.generate(timed, checked, stops=False)
        answers = [[torch.as_tensor(prompt), torch.tensor(writer.answers([prompt], 1)[0])] for prompt in prompts]
    example = {f"prompt.{index}": prompt for index, prompt in enumerate(timed)} | {"tokens": np.array(tokens)}
    np.savez(folder / "example.npz", **example)  # type: ignore[arg-type]
    allowed = ALLOWED_ERROR if modality.name == "text" else SPECTROGRAM_ERROR
    return saved, raw, Expected({RAW: list(map(_plain, items))}, {RAW: answers}, 0, allowed, varies=False)


def _plain(item: object) -> object:
    """Return an item without this package's own types, which the check's process could not unpickle."""
    return (getattr(item, "messages", None) or str(item)) if isinstance(item, str) else item
