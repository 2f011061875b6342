"""Writing a workload's files: the model, its loader, an example, and what raw inputs need."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pipeline.core import entry_points
from pipeline.core.cache import file_digest
from pipeline.core.errors import UserError, some
from pipeline.core.results.result import Result
from pipeline.core.results.scores import BATCH_MATES
from pipeline.core.settings import Settings
from pipeline.data.image_preprocessing import preprocessing_of
from pipeline.data.modalities import IMAGES
from pipeline.export.check import RAW, Expected, as_array, expected_of
from pipeline.export.generation import write_generator
from pipeline.export.loader import LOADER, axes_taken, write_loader
from pipeline.export.manifest import Contents, RawSupport, TensorType
from pipeline.export.privacy import remove_folders_from
from pipeline.export.raw_check import raw_call
from pipeline.export.raw_inputs import RawInputs, decoding_of, write_raw_inputs
from pipeline.runtimes.pytorch.torch_engine import TorchEngine
from pipeline.runtimes.runtime import Target
from pipeline.workload import Workload
from pipeline.workload.engine import Engine
from pipeline.workload.runner import BATCH, LENGTH
from pipeline.workload.tensors import map_tensors, tensor_names, tensors_in

_HEAVY = ("torch", "torchvision", "transformers", "sentence-transformers", "timm")
# Pillow and torch round some resized pixels differently, which moves a model's outputs by less than this.
RESIZING_ERROR = 0.02
_LIMITS = {
    BATCH: "It takes only the timed batch size",
    LENGTH: "It takes only the length in its manifest",
    RAW: "load(raw=True) is not available",
}


def write_contents(
    workload: Workload,
    result: Result,
    settings: Settings,
    target: Target,
    *,
    folder: Path,
    scratch: Path,
    faults: Mapping[str, str],
) -> tuple[Contents, Expected]:
    """Fill the folder, and return what it holds and what its check should find. That check's files go into `scratch`.

    What `faults` names is left out, so that load.py refuses it and gives no wrong answer.
    """
    if workload.new_tokens:
        return _generating_contents(workload, settings, target, folder, scratch, faults)
    transform = settings.data.transform
    inputs, outputs = _write_example(workload, folder)
    runtime = entry_points.find("runtime", settings.runtime)
    with runtime.blamed():
        engine = workload.engine or TorchEngine(workload.model, "eager")
        assert isinstance(engine, Engine)
        loader = engine.export(workload, folder)
        loader = replace(loader, free_axes=loader.free_axes - set(faults))
    raw: RawInputs | str
    if RAW in faults:
        raw = f"{_LIMITS[RAW]}: {faults[RAW]}."
    else:
        raw = write_raw_inputs(workload, settings, result.facts, BATCH in loader.free_axes, folder)
    with runtime.blamed():
        write_loader(
            loader,
            workload,
            target,
            raw,
            folder,
            served=result.server is not None,
            keeps_memory=settings.allocator == "pinned",
        )
    on_raw_inputs = None if isinstance(raw, str) else raw_call(workload, settings, scratch)
    expected = expected_of(workload, settings.precision, loader.free_axes, on_raw_inputs)
    if isinstance(raw, RawInputs) and raw.modality is IMAGES and not raw.why_not_light:
        expected = replace(expected, error_from_raw=RESIZING_ERROR)
    free = axes_taken(loader, workload)
    lost_axes = workload.replace(engine=None).free_axes - free
    why_not = dict.fromkeys(lost_axes, "it was converted for that") | dict(faults)
    limits = [f"{_LIMITS[name]}: {why}." for name, why in why_not.items() if name not in free]
    if isinstance(raw, RawInputs) and raw.left_out:
        limits.append(f"load(raw=True) does not return {some(raw.left_out)}, which has no row for each sample.")
    if isinstance(raw, RawInputs):
        limits += _heavy_limits(raw, loader.packages)
    if BATCH_MATES in workload.facts:
        limits.append(workload.facts[BATCH_MATES])
    contents = Contents(
        kind=loader.kind,
        requirements=_pinned((*loader.packages, "numpy")),
        inputs=_types_of(inputs),
        free_axes=dict(zip(inputs, workload.named_axes(free), strict=True)),
        outputs=_types_of(outputs),
        classes=decoding_of(workload, result.facts).get("classes") or list(workload.source.classes) or None,
        preprocessing=_preprocessing(workload, transform),
        raw=None if isinstance(raw, str) else _raw_support(raw, workload),
        limits=limits,
        files=_finished_files(folder, settings),
    )
    return contents, expected


def _generating_contents(
    workload: Workload, settings: Settings, target: Target, folder: Path, scratch: Path, faults: Mapping[str, str]
) -> tuple[Contents, Expected]:
    """Do what `write_contents` does, for a model that generates."""
    if faults:
        raise UserError(f"The written model answers otherwise than the measured one: {faults[RAW]}.")
    saved, raw, expected = write_generator(workload, settings, target, folder, scratch)
    contents = Contents(
        kind=saved.kind,
        requirements=_pinned((*saved.packages, "numpy", *raw.packages)),
        inputs=_types_of(dict(zip(tensor_names(workload.inputs, "input"), tensors_in(workload.inputs), strict=True))),
        free_axes=dict(zip(tensor_names(workload.inputs, "input"), workload.named_axes({BATCH, LENGTH}), strict=True)),
        outputs={"tokens": TensorType([workload.batch_size, workload.new_tokens], "int64")},
        classes=None,
        preprocessing=None,
        raw=_raw_support(raw, workload),
        limits=_heavy_limits(raw, saved.packages),
        files=_finished_files(folder, settings),
    )
    return contents, expected


def _raw_support(raw: RawInputs, workload: Workload) -> RawSupport:
    task = workload.source.task
    returns = "answers" if raw.is_decoded else "arrays"
    return RawSupport(
        takes=raw.modality.name,
        requirements=_pinned(raw.packages),
        returns="texts" if task.generates or task.writes_text else returns,
        takes_pairs=task.needs_pairs,
        generates=task.generates,
        own_code=list(raw.own_code),
        left_out=list(raw.left_out),
    )


def _heavy_limits(raw: RawInputs, engine_packages: Sequence[str]) -> list[str]:
    """Return a sentence on the large libraries that only the preprocessing needs, if there are any."""
    heavy = [package for package in raw.packages if package in _HEAVY and package not in engine_packages]
    return [f"load(raw=True) needs {' and '.join(heavy)}, since {raw.why_not_light}."] if heavy else []


def _finished_files(folder: Path, settings: Settings) -> dict[str, str]:
    """Make the folder's files fit to hand on, and return the hash of each by its path."""
    remove_folders_from(folder, settings.plain())
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    for file in files:  # Some libraries write for their owner's eyes alone.
        shutil.copymode(folder / LOADER, file)
    return {file.relative_to(folder).as_posix(): file_digest(file) for file in files}


def _preprocessing(workload: Workload, transform: str | None) -> dict[str, Any] | str | None:
    """Return the image preprocessing for the manifest: its settings if they are known, or else `transform`."""
    preprocessing = preprocessing_of(workload.source, transform)
    if preprocessing is None:
        return transform
    return asdict(preprocessing) | {"keep_aspect": preprocessing.crop_mode != "squash"}


def _types_of(tensors: dict[str, torch.Tensor]) -> dict[str, TensorType]:
    return {
        name: TensorType(list(tensor.shape), str(tensor.dtype).removeprefix("torch."))
        for name, tensor in tensors.items()
    }


def _write_example(workload: Workload, folder: Path) -> tuple[dict[str, torch.Tensor], dict[str, torch.Tensor]]:
    """Write the timed inputs and their outputs to example.npz, and return both by name."""
    inputs = dict(zip(tensor_names(workload.inputs, "input"), tensors_in(workload.inputs), strict=True))
    with workload.active():
        nested = map_tensors(torch.clone, workload.bind()())
    outputs = dict(zip(tensor_names(nested, "output"), tensors_in(nested), strict=True))
    example = {f"input.{name}": tensor for name, tensor in inputs.items()}
    example |= {f"output.{index}": tensor for index, tensor in enumerate(outputs.values())}
    np.savez(folder / "example.npz", **{name: as_array(tensor) for name, tensor in example.items()})
    return inputs, outputs


def _pinned(packages: Sequence[str]) -> list[str]:
    """Return each package once, pinned to its installed version without a local suffix such as `+cpu`."""
    pinned = []
    for requirement in dict.fromkeys(packages):
        name = requirement.partition("[")[0]
        version = metadata.version(name).partition("+")[0]
        pinned.append(f"{requirement}=={version}")
    return pinned
