"""Writing a measured model in a form that runs without this package, and checking it in a new process."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pipeline import entry_points, progress
from pipeline.cache import file_digest
from pipeline.data.image_preprocessing import preprocessing_of
from pipeline.data.raw_samples import encoder_for
from pipeline.engine import BATCH, LENGTH, Loader
from pipeline.export.check import RAW, Check, as_array, check_export
from pipeline.export.loader import LOADER, axes_taken, write_loader
from pipeline.export.raw_inputs import FOLDER, RawInputs, write_raw_inputs
from pipeline.job.environment import prepare_process
from pipeline.job.rebuild import rebuild, settings_of
from pipeline.machine.device_lock import device_to_itself
from pipeline.model_info import ImagePreprocessing
from pipeline.results.result import Result
from pipeline.runtimes.torch_engine import TorchEngine
from pipeline.runtimes.verification import DAMAGE
from pipeline.settings import Settings
from pipeline.stages.runtime import target_of
from pipeline.tensors import map_tensors, tensor_names, tensors_in
from pipeline.workload import Workload

# A pinned allocator for a process that has none of our code: see machine/allocator.py.
PINNED = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**36)}


_LIMITS = {
    BATCH: "It takes only the timed batch size",
    LENGTH: "It takes only the length in its manifest",
    RAW: "load(raw=True) is not available",
}


def export(result: Result, folder: Path) -> dict[str, Any]:
    """Fills the folder, and returns what the manifest is to say of it."""
    settings, _ = prepare_process(settings_of(result))
    with device_to_itself(torch.device(settings.device)):
        workload = rebuild(result, settings.device)
        progress.report("writing the model")
        inputs = dict(zip(tensor_names(workload.inputs, "input"), tensors_in(workload.inputs), strict=True))
        with workload.active():
            nested = map_tensors(torch.clone, workload.bind()())
        outputs = dict(zip(tensor_names(nested, "output"), tensors_in(nested), strict=True))
        example = {f"input.{name}": tensor for name, tensor in inputs.items()}
        example |= {f"output.{index}": tensor for index, tensor in enumerate(outputs.values())}
        np.savez(folder / "example.npz", **{name: as_array(tensor) for name, tensor in example.items()})
        loader, raw, check = _written_and_checked(workload, settings, result.facts.get("scored_output"), folder)
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    for file in files:  # some libraries write for their owner's eyes alone
        shutil.copymode(folder / LOADER, file)
    preprocessing, free = preprocessing_of(workload.source, settings.data.transform), axes_taken(loader, workload)
    faults = dict.fromkeys(workload.replace(engine=None).free_axes - free, "it was converted for that") | check.faults
    return {
        "kind": loader.kind,
        "requirements": _pinned((*loader.packages, "numpy")),
        "inputs": _described(inputs),
        "free_axes": dict(zip(inputs, workload.named_axes(free), strict=True)),
        "outputs": _described(outputs),
        "classes": list(workload.source.classes) or None,
        "preprocessing": _preprocessing(preprocessing) if preprocessing else settings.data.transform,
        "raw": None if isinstance(raw, str) else {"takes": raw.modality, "requirements": _pinned(raw.packages)},
        "limits": [f"{_LIMITS[name]}: {why}." for name, why in faults.items() if name not in free],
        "files": {file.relative_to(folder).as_posix(): file_digest(file) for file in files},
        "check": check.figures,
        **({"damage": workload.facts[DAMAGE]} if DAMAGE in workload.facts else {}),
    }


def _written_and_checked(
    workload: Workload, settings: Settings, scored_output: str | None, folder: Path
) -> tuple[Loader, RawInputs | str, Check]:
    """What fails in a new process is taken out of the export, so that load.py refuses it and gives no wrong answer."""
    target, transform = target_of(settings, workload.device), settings.data.transform
    served = settings.scenario == "server"
    raw = write_raw_inputs(workload, transform, scored_output, settings.project, folder)
    with entry_points.find("runtime", settings.runtime).blamed():
        loader = (workload.engine or TorchEngine(workload.model, "eager")).export(workload, folder)
        write_loader(loader, workload, target, raw, folder, served)
    progress.report("checking it in a new process")
    encoded = None if isinstance(raw, str) else (raw, encoder_for("An image", workload, transform, settings.project))
    environment = PINNED if settings.allocator == "pinned" else {}
    check = check_export(folder, workload, settings.precision, loader.free_axes, encoded, environment)
    loader = replace(loader, free_axes=loader.free_axes - set(check.faults))
    if RAW in check.faults:
        shutil.rmtree(folder / FOLDER)
        raw = f"{_LIMITS[RAW]}: {check.faults[RAW]}."
    write_loader(loader, workload, target, raw, folder, served)
    return loader, raw, check


def _pinned(packages: Sequence[str]) -> list[str]:
    return [f"{name}=={metadata.version(name).partition('+')[0]}" for name in dict.fromkeys(packages)]


def _preprocessing(preprocessing: ImagePreprocessing) -> dict[str, Any]:
    return asdict(preprocessing) | {"keep_aspect": preprocessing.crop_mode != "squash"}


def _described(tensors: dict[str, torch.Tensor]) -> dict[str, Any]:
    return {name: {"shape": list(t.shape), "dtype": str(t.dtype).removeprefix("torch.")} for name, t in tensors.items()}
