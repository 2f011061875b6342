"""The tokenizer, processor or transform that an export takes along, for `load(raw=True)`."""

import inspect
import json
import shutil
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import pipeline.core.raw
from pipeline.core.raw.light.text import Tokenizer
from pipeline.core.raw.predictor import CODE, PROCESSOR, SETTINGS, TASK, Output
from pipeline.core.raw.windows import WindowProcessor
from pipeline.core.results.scores import DECODING
from pipeline.core.settings import Settings
from pipeline.data.image_preprocessing import own_transform, preprocessing_of
from pipeline.data.modalities import TEXTS, Modality, modality_of
from pipeline.data.raw_samples import image_shape
from pipeline.export.light import NotLight, light_processor, light_transform
from pipeline.export.own_code import copy_needed_code
from pipeline.export.samples import user_samples
from pipeline.tasks.common.choice import task_type
from pipeline.tasks.common.predictions import output_axes
from pipeline.tasks.common.task import Task
from pipeline.workload import Workload
from pipeline.workload.runner import LENGTH
from pipeline.workload.tensors import is_listed, tensor_names, tensors_in

FOLDER = "raw"
PAIRS_EXAMPLE = '[("a question", "a passage")]'
_NO_PREPROCESSING = (
    "This export knows no preprocessing, so it takes tensors only. "
    "For images, measure the model with data.transform; for text or audio, as model=hf/NAME."
)


@dataclass(frozen=True)
class RawInputs:
    """What `load(raw=True)` takes, needs and returns."""

    modality: Modality
    packages: tuple[str, ...]
    # This is a list of items as Python code, for the docstring of load.py.
    example: str
    is_decoded: bool  # If set, the task turns each row into an answer, such as a text.
    # These outputs have no row for each sample, so `load(raw=True)` cannot return them.
    left_out: tuple[str, ...] = ()
    # If the preprocessing needs its original library, this says why.
    why_not_light: str | None = None
    # Each says which names of which of the user's files were copied.
    own_code: tuple[str, ...] = ()


def write_raw_inputs(
    workload: Workload, settings: Settings, facts: Mapping[str, str], takes_any_batch: bool, export: Path
) -> RawInputs | str:
    """Fill the export's `raw` folder and return what it takes, or return why the model takes no raw inputs.

    `facts` are the result's. `takes_any_batch` says whether the engine's files take other batch sizes.
    """
    info = workload.source
    transform = settings.data.transform
    tensors = tensors_in(workload.inputs)
    folder = export / FOLDER
    processor = None if transform else info.processor
    images = preprocessing_of(info, transform)
    takes_images = len(tensors) == 1 and (transform or (images and tensors[0].shape[1:2] == (len(images.mean),)))
    if not (processor or takes_images):
        return _NO_PREPROCESSING
    with workload.active():
        outputs = workload.bind()()
    names = tensor_names(outputs, "output")
    with_rows = _outputs_with_rows(workload, outputs)
    if not with_rows:
        return "This model's outputs have no row for each sample, so it takes tensors only."
    is_listing = any(output.listed for output in with_rows.values())
    one_by_one = info.probe.padding_matters or (workload.length_axes and info.task.answers_each_position)
    if isinstance(processor, WindowProcessor):  # It knows where each window's padding begins.
        one_by_one = info.probe.padding_matters
    plain: dict[str, Any] = {
        "batch_size": 1 if one_by_one or is_listing else workload.batch_size,
        "filled_to": workload.batch_size if is_listing and not takes_any_batch else None,
        "length": fixed_length(workload),
        "outputs": {name: asdict(output) for name, output in with_rows.items()},
    }
    copy_raw_code(folder, generates=False)
    modality = modality_of(processor)
    example = PAIRS_EXAMPLE if info.task.needs_pairs else modality.example
    raw = RawInputs(modality, modality.light_packages, example, is_decoded=False)
    if processor:
        raw = with_saved_processor(raw, workload, settings, folder)
    elif images:
        plain["images"] = asdict(images) | {"shape": image_shape(workload)}
    elif transform:
        mode = "L" if tensors[0].shape[1:2] == (1,) else "RGB"
        try:
            steps = light_transform(own_transform(transform, settings.project), mode, user_samples(workload, settings))
            plain["image_steps"] = asdict(steps)
        except NotLight as reason:
            code = copy_needed_code(transform, settings.project, folder / CODE)
            plain["own_transform"] = {"module": code.module, "name": code.name, "mode": mode}
            raw = replace(raw, packages=(*raw.packages, *code.packages), why_not_light=str(reason), own_code=code.parts)
    usual = [name for name in with_rows if name.lower() in info.task.output_names]
    scored = names[int(facts["scored_output"])] if "scored_output" in facts else (usual or list(with_rows))[0]
    task = task_type(info.task) or Task
    is_decoded = task.decode is not Task.decode
    plain |= {"decoded_output": scored, "options": {}}
    package, _, module = task.decode.__module__.rpartition(".")
    if package == pipeline.core.raw.__name__:
        plain |= {"decoder": module, "decoded_output": None, "options": decoding_of(workload, facts)}
    elif is_decoded:
        (folder / TASK).write_text(_source_of(task.decode), encoding="utf-8")
    (folder / SETTINGS).write_text(json.dumps(plain, indent=2))
    left_out = () if is_decoded else tuple(name for name in names if name not in with_rows)
    return replace(raw, is_decoded=is_decoded, left_out=left_out)


def copy_raw_code(folder: Path, generates: bool) -> None:
    """Copy this package's own code for raw inputs into a new folder."""
    unneeded = ["__pycache__"] if generates else ["__pycache__", "generation"]
    shutil.copytree(Path(pipeline.core.raw.__file__).parent, folder, ignore=shutil.ignore_patterns(*unneeded))


def with_saved_processor(raw: RawInputs, workload: Workload, settings: Settings, folder: Path) -> RawInputs:
    """Save the model's processor, as a light one if that can be done, and return `raw` with what it needs."""
    processor = workload.source.processor
    assert processor
    try:
        light = light_processor(processor, user_samples(workload, settings), workload.source.task.finds_boxes)
    except NotLight as reason:
        processor.save(folder / PROCESSOR)
        return replace(raw, packages=(*raw.modality.packages, *processor.packages), why_not_light=str(reason))
    light.save(folder / PROCESSOR)
    packages = list(raw.modality.light_packages)
    if isinstance(light.decoder, Tokenizer):
        packages.append("tokenizers")
    if getattr(light, "has_chat_template", False):
        packages.append("jinja2")
    return replace(raw, packages=tuple(packages))


def decoding_of(workload: Workload, facts: Mapping[str, str]) -> dict[str, Any]:
    """Return the further arguments of the task's `decode`: the model's own, and any that its data have shown."""
    task = task_type(workload.source.task) or Task
    return task.decoding_of(workload) | json.loads(facts.get(DECODING, "{}"))


def _outputs_with_rows(workload: Workload, outputs: Any) -> dict[str, Output]:
    """Return those of a batch's outputs that have a part for each sample, by name."""
    if workload.source.task.finds_boxes and is_listed(outputs):
        names = tensor_names(outputs[0], "output")
        return {name: Output(index, 0, 0, listed=len(names)) for index, name in enumerate(names)}
    pairs = zip(tensor_names(outputs, "output"), output_axes(workload, outputs) or (), strict=False)
    return {
        name: Output(index, known.axis or 0, len(known.shape))
        for index, (name, known) in enumerate(pairs)
        if known.rows == 1
    }


def _source_of(decode: Callable[..., Any]) -> str:
    """Return a module that has the task's static method as a plain function."""
    function = textwrap.dedent(inspect.getsource(decode)).replace("@staticmethod\n", "", 1)
    return f'"""From a row of the output to an answer."""\n\nfrom __future__ import annotations\n\n\n{function}'


def fixed_length(workload: Workload) -> int | None:
    """Return the length that raw inputs are padded or cut to, or None if they keep their own.

    It is `length` if that is set, or else, for texts, the one length that the engine takes.
    """
    takes_one = modality_of(workload.source.processor) is TEXTS and LENGTH not in workload.free_axes
    return workload.length or (workload.timed_sizes.get(LENGTH) if takes_one else None)
