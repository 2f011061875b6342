"""Writing a measured model in a form that runs without this package, and checking it in a new process."""

import pickle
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
from pipeline.engine import BATCH, LENGTH
from pipeline.export.check import RAW, as_array, check_export, expected_of
from pipeline.export.loader import LOADER, axes_taken, write_loader
from pipeline.export.raw_inputs import RawInputs, write_raw_inputs
from pipeline.job.environment import prepare_process
from pipeline.job.rebuild import rebuild, settings_of
from pipeline.machine.device_lock import device_to_itself, lock_names
from pipeline.machine.hardware import as_first_gpu
from pipeline.model_info import ImagePreprocessing
from pipeline.results.result import Result
from pipeline.runtimes.torch_engine import TorchEngine
from pipeline.runtimes.verification import DAMAGE
from pipeline.stages.runtime import target_of
from pipeline.tensors import map_tensors, tensor_names, tensors_in
from pipeline.workload import Workload

# A pinned allocator for a process that has none of our code: see machine/allocator.py.
PINNED = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**36)}
_FOR_THE_CHECK = "expected.pickle"
_LIMITS = {
    BATCH: "It takes only the timed batch size",
    LENGTH: "It takes only the length in its manifest",
    RAW: "load(raw=True) is not available",
}


def write_model(result: Result, folder: Path, scratch: Path, faults: dict[str, str]) -> dict[str, Any]:
    """Fill the folder, leave in `scratch` what `check_model` needs, and return what the manifest is to say.

    What `faults` names is left out, so that load.py refuses it and gives no wrong answer.
    """
    stored = settings_of(result)
    settings, _ = prepare_process(replace(stored, device=as_first_gpu(stored.device)))
    device, transform = torch.device(settings.device), settings.data.transform
    with device_to_itself(device):
        workload = rebuild(result, settings.device)
        progress.report("writing the model")
        inputs, outputs = _write_example(workload, folder)
        if RAW in faults:
            raw: RawInputs | str = f"{_LIMITS[RAW]}: {faults[RAW]}."
        else:
            raw = write_raw_inputs(workload, transform, result.facts.get("scored_output"), settings.project, folder)
        with entry_points.find("runtime", settings.runtime).blamed():
            loader = (workload.engine or TorchEngine(workload.model, "eager")).export(workload, folder)
            loader = replace(loader, free_axes=loader.free_axes - set(faults))
            write_loader(loader, workload, target_of(settings, device), raw, folder, result.server is not None)
        encoded = (
            None if isinstance(raw, str) else (raw, encoder_for("An image", workload, transform, settings.project))
        )
        expected = expected_of(workload, settings.precision, loader.free_axes, encoded, scratch)
        free = axes_taken(loader, workload)
    (scratch / _FOR_THE_CHECK).write_bytes(pickle.dumps((expected, lock_names(device), settings.allocator)))
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    for file in files:  # some libraries write for their owner's eyes alone
        shutil.copymode(folder / LOADER, file)
    preprocessing = preprocessing_of(workload.source, transform)
    faults = dict.fromkeys(workload.replace(engine=None).free_axes - free, "it was converted for that") | faults
    return {
        "kind": loader.kind,
        "requirements": _pinned((*loader.packages, "numpy")),
        "inputs": _described(inputs),
        "free_axes": dict(zip(inputs, workload.named_axes(free), strict=True)),
        "outputs": _described(outputs),
        "classes": list(workload.source.classes) or None,
        "preprocessing": _preprocessing(preprocessing) if preprocessing else transform,
        "raw": None if isinstance(raw, str) else {"takes": raw.modality, "requirements": _pinned(raw.packages)},
        "limits": [f"{_LIMITS[name]}: {why}." for name, why in faults.items() if name not in free],
        "files": {file.relative_to(folder).as_posix(): file_digest(file) for file in files},
        **({"damage": workload.facts[DAMAGE]} if DAMAGE in workload.facts else {}),
    }


def check_model(result: Result, folder: Path, scratch: Path) -> tuple[dict[str, float], dict[str, str]]:
    """The check's figures and faults. This starts no CUDA, so a GPU that admits one process is free for load.py."""
    expected, locks, allocator = pickle.loads((scratch / _FOR_THE_CHECK).read_bytes())
    with device_to_itself(torch.device(as_first_gpu(settings_of(result).device)), locks):
        progress.report("checking it in a new process")
        return check_export(folder, expected, PINNED if allocator == "pinned" else {}, scratch)


def _write_example(workload: Workload, folder: Path) -> tuple[dict[str, torch.Tensor], dict[str, torch.Tensor]]:
    inputs = dict(zip(tensor_names(workload.inputs, "input"), tensors_in(workload.inputs), strict=True))
    with workload.active():
        nested = map_tensors(torch.clone, workload.bind()())
    outputs = dict(zip(tensor_names(nested, "output"), tensors_in(nested), strict=True))
    example = {f"input.{name}": tensor for name, tensor in inputs.items()}
    example |= {f"output.{index}": tensor for index, tensor in enumerate(outputs.values())}
    np.savez(folder / "example.npz", **{name: as_array(tensor) for name, tensor in example.items()})
    return inputs, outputs


def _pinned(packages: Sequence[str]) -> list[str]:
    return [f"{name}=={metadata.version(name.partition('[')[0]).partition('+')[0]}" for name in dict.fromkeys(packages)]


def _preprocessing(preprocessing: ImagePreprocessing) -> dict[str, Any]:
    return asdict(preprocessing) | {"keep_aspect": preprocessing.crop_mode != "squash"}


def _described(tensors: dict[str, torch.Tensor]) -> dict[str, Any]:
    return {name: {"shape": list(t.shape), "dtype": str(t.dtype).removeprefix("torch.")} for name, t in tensors.items()}
