"""Writing a measured model in a form that runs without this package, and checking it in a new process."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import torch

from pipeline import entry_points, progress
from pipeline.cache import file_digest
from pipeline.data.image_preprocessing import preprocessing_of
from pipeline.engine import Loader
from pipeline.errors import UserError
from pipeline.job.environment import prepare_process
from pipeline.job.rebuild import rebuild, settings_of
from pipeline.machine.device_lock import device_to_itself
from pipeline.model_info import ImagePreprocessing
from pipeline.results.result import Result
from pipeline.runtimes.runtime import LOADERS, Target
from pipeline.runtimes.torch_engine import TorchEngine
from pipeline.runtimes.verification import DAMAGE, TOLERANCES, VARIATIONS
from pipeline.settings import Settings
from pipeline.stages.runtime import target_of
from pipeline.tensors import tensor_names, tensors_in
from pipeline.workload import Workload

LOADER = "load.py"
# A pinned allocator for a process that has none of our code: see machine/allocator.py.
PINNED = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**36)}


def export(result: Result, folder: Path) -> dict[str, Any]:
    """Fills the folder, and returns what the manifest is to say of it."""
    settings, _ = prepare_process(settings_of(result))
    with device_to_itself(torch.device(settings.device)):
        workload = rebuild(result, settings.device)
        progress.report("writing the model")
        inputs = dict(zip(tensor_names(workload.inputs, "input"), tensors_in(workload.inputs), strict=True))
        with workload.active():
            outputs = workload.bind()()
        example = {f"input.{name}": tensor for name, tensor in inputs.items()}
        example |= {f"output.{index}": tensor for index, tensor in enumerate(tensors_in(outputs))}
        arrays: dict[str, Any] = {name: _array(tensor) for name, tensor in example.items()}
        np.savez(folder / "example.npz", **arrays)
        with entry_points.find("runtime", settings.runtime).blamed():
            loader = (workload.engine or TorchEngine(workload.model, "eager")).export(workload, folder)
            _write_loader(loader, workload, target_of(settings, workload.device), inputs, folder)
        for file in folder.iterdir():  # some libraries write for their owner's eyes alone
            if file.is_file():
                shutil.copymode(folder / LOADER, file)
        progress.report("checking it in a new process")
        check = _check(folder, settings, workload.source.probe.variation)
    preprocessing = preprocessing_of(workload.source, settings.data.transform)
    return {
        "kind": loader.kind,
        "requirements": [
            f"{name}=={metadata.version(name).partition('+')[0]}" for name in dict.fromkeys((*loader.packages, "numpy"))
        ],
        "inputs": _described(inputs),
        "outputs": _described(dict(zip(tensor_names(outputs, "output"), tensors_in(outputs), strict=True))),
        "preprocessing": _preprocessing(preprocessing) if preprocessing else settings.data.transform,
        "files": {file.name: file_digest(file) for file in sorted(folder.iterdir())},
        "check": check,
        **({"damage": workload.facts[DAMAGE]} if DAMAGE in workload.facts else {}),
    }


def _preprocessing(preprocessing: ImagePreprocessing) -> dict[str, Any]:
    return asdict(preprocessing) | {"keep_aspect": preprocessing.crop_mode != "squash"}


def _array(tensor: torch.Tensor) -> Any:
    return tensor.to("cpu", torch.float32 if tensor.dtype == torch.bfloat16 else None).contiguous().numpy()


def _described(tensors: dict[str, torch.Tensor]) -> dict[str, Any]:
    return {name: {"shape": list(t.shape), "dtype": str(t.dtype).removeprefix("torch.")} for name, t in tensors.items()}


def _write_loader(
    loader: Loader, workload: Workload, target: Target, inputs: dict[str, torch.Tensor], folder: Path
) -> None:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader([loader.template.parent, LOADERS]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"repr": repr, "identifier": lambda name: re.sub(r"\W", "_", name)}
    text = templates.get_template(loader.template.name).render(
        target=target,
        workload=workload,
        shapes={name: list(tensor.shape) for name, tensor in inputs.items()},
        dtypes=[str(tensor.dtype) for tensor in inputs.values()],
        engine=workload.engine,
    )
    (folder / LOADER).write_text(text, encoding="utf-8")


def _check(folder: Path, settings: Settings, variation: float) -> dict[str, float]:
    environment = os.environ | (PINNED if settings.allocator == "pinned" else {})
    done = subprocess.run([sys.executable, "-B", LOADER], cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise UserError(
            f"The written model does not run in a new process: {done.stderr.strip().rpartition(chr(10))[2]}"
        )
    check = json.loads(done.stdout.strip().splitlines()[-1])
    # The same engine gives the same answers. A traced program may take other kernels, which round otherwise.
    precision = (
        settings.precision if settings.precision in ("fp16", "bf16") else "fp32" if settings.device == "cpu" else "tf32"
    )
    if not check["relative_error"] <= TOLERANCES[precision] + VARIATIONS * variation:
        fix = "The model answers differently on each call; mend that." if variation else "Export another runtime's run."
        raise UserError(f"The written model's outputs are off by {check['relative_error']:.3g}. {fix}")
    return check
