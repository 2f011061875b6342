"""Identifying a model by its content and by how it behaves."""

import hashlib
import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from pipeline.core.cache import digest
from pipeline.core.identity import Identity, Sketch
from pipeline.workload import Workload
from pipeline.workload.runner import LENGTH
from pipeline.workload.tensors import tensors_in

_PLAIN = (bool, int, float, str, type(None))
# A sketch projects its tensor on this many random directions.
PROJECTIONS = 4
# On a CPU in fp32, another kernel or thread count moves the outputs by less than this.
FP32_ROUNDING = 1e-4
# On a GPU or in half precision, another kernel or thread count moves the outputs by less than this.
COARSE_ROUNDING = 1e-2


def workload_digest(workload: Workload) -> str:
    """Return a hash of all that decides a workload's outputs for one sample. Stored runs are checked against it."""
    shapes = []
    for tensor, free in zip(tensors_in(workload.inputs), workload.named_axes([LENGTH]), strict=True):
        # The length and the leading batch size are left out, so that the hash is the same for any of them.
        shape = tuple(None if axis in free else size for axis, size in enumerate(tensor.shape))
        shapes.append((shape[1:], tensor.dtype, tensor.is_contiguous()))
    engine = workload.engine and workload.engine.identity
    return digest(model_digest(workload.model), workload.source.code_digest, workload.flags.tf32, shapes, engine)


def sketches(tree: Any) -> list[Sketch]:
    """Return a sketch of each tensor of these inputs or outputs."""
    found = []
    for tensor in tensors_in(tree):
        values = tensor.detach().to_dense().cpu()
        values = torch.view_as_real(values.resolve_conj()) if values.is_complex() else values
        values = values.flatten().double().nan_to_num(nan=-1, posinf=2, neginf=-2)
        generator = torch.Generator().manual_seed(0)
        directions = (torch.randn(len(values), generator=generator).double() for _ in range(PROJECTIONS))
        is_precise = tensor.device.type == "cpu" and tensor.dtype not in (torch.float16, torch.bfloat16)
        projections = tuple(float(values @ direction) for direction in directions)
        tolerance = FP32_ROUNDING if is_precise else COARSE_ROUNDING
        found.append(Sketch(len(values), float(values.norm()), projections, tolerance))
    return found


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed Python's, NumPy's and torch's generators for the length of the block, and restore them afterwards."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    # Seeding must not start CUDA, so the GPUs count only if it has started already.
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with torch.random.fork_rng(devices=gpus):
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def with_identity(workload: Workload, more: Identity) -> Workload:
    """Return the workload with `more` added to its identity. Whatever shapes a workload adds its own identity."""
    return workload.replace(source=replace(workload.source, identity=workload.source.identity | more))


def with_code(workload: Workload, *parts: object) -> Workload:
    """Return the workload with these parts hashed into its code digest.

    Code that shaped a workload can change its outputs without changing a weight.
    """
    code = digest(workload.source.code_digest, *parts)
    return workload.replace(source=replace(workload.source, code_digest=code))


def state_of(workload: Workload) -> object:
    """Return a value that stays equal for as long as nothing changes the workload's model or inputs in place."""
    tensors = [*workload.model.parameters(), *tensors_in(workload.inputs)]
    places = [(tensor.device, tensor.stride() if not tensor.is_sparse_csr else None) for tensor in tensors]
    return model_digest(workload.model), tensors_digest(tensors_in(workload.inputs)), places


def model_digest(model: torch.nn.Module) -> str:
    """Return a hash of the model's layers, their plain attributes and their weights, the same on every device."""
    hasher = hashlib.sha256()
    for path, module in model.named_modules():
        attributes = {
            name: value for name, value in vars(module).items() if not name.startswith("_") and _is_plain(value)
        }
        hasher.update(digest(path, type(module).__qualname__, attributes).encode())
    hasher.update(tensors_digest([*model.parameters(), *model.buffers()]).encode())
    return hasher.hexdigest()


def tensors_digest(tensors: Iterable[torch.Tensor]) -> str:
    """Return a hash of the tensors' types, shapes and values, whatever their device and layout."""
    hasher = hashlib.sha256()
    for tensor in tensors:
        dense = tensor.detach() if tensor.layout == torch.strided else tensor.detach().to_dense()
        hasher.update(f"{dense.dtype}{tuple(dense.shape)}".encode())
        hasher.update(dense.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return hasher.hexdigest()


def _is_plain(value: object) -> bool:
    """Return whether the value is a number, text or None, or a list or tuple of only such values."""
    return all(map(_is_plain, value)) if isinstance(value, tuple | list) else isinstance(value, _PLAIN)
