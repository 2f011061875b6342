"""What a model is, by its content and by how it behaves."""

import hashlib
import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np
import torch

from pipeline.core.cache import digest
from pipeline.core.identity import Identity, Sketch
from pipeline.workload import Workload
from pipeline.workload.tensors import tensors_in

_PLAIN = (bool, int, float, str, type(None))
PROJECTIONS = 4
# Other kernels or thread counts move outputs by less: a CPU's in fp32, and those of a GPU or in half precision.
FP32_ROUNDING, COARSE_ROUNDING = 1e-4, 1e-2


def workload_digest(workload: Workload) -> str:
    """A hash of all that decides a workload's outputs for one sample. Stored runs are checked against it."""
    shapes = [
        (tuple(None if at == length else n for at, n in enumerate(t.shape))[1:], t.dtype, t.is_contiguous())
        for t, length in zip_longest(tensors_in(workload.inputs), workload.length_axes)
    ]
    engine = workload.engine and workload.engine.identity
    return digest(model_digest(workload.model), workload.source.code_digest, workload.flags.tf32, shapes, engine)


def sketches(tree: Any) -> list[Sketch]:
    """One for each tensor of these inputs or outputs."""
    found = []
    for tensor in tensors_in(tree):
        values = tensor.detach().to_dense().cpu()
        values = torch.view_as_real(values.resolve_conj()) if values.is_complex() else values
        values = values.flatten().double().nan_to_num(nan=-1, posinf=2, neginf=-2)
        generator = torch.Generator().manual_seed(0)
        directions = (torch.randn(len(values), generator=generator).double() for _ in range(PROJECTIONS))
        is_precise = tensor.device.type == "cpu" and tensor.dtype not in (torch.float16, torch.bfloat16)
        projections = tuple(float(values @ direction) for direction in directions)
        found.append(
            Sketch(len(values), float(values.norm()), projections, FP32_ROUNDING if is_precise else COARSE_ROUNDING)
        )
    return found


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Python's, NumPy's and torch's generators start from the seed, and afterwards go on as they were."""
    python, numpy = random.getstate(), np.random.get_state()
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)  # this must not start CUDA
    with torch.random.fork_rng(devices=gpus):
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(seed)
        for set_seed in (random.seed, np.random.seed, torch.default_generator.manual_seed):
            set_seed(seed)
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)


def with_identity(workload: Workload, more: Identity) -> Workload:
    """The workload, known also by this. Whatever shapes a workload adds its own identity to it."""
    return workload.replace(source=replace(workload.source, identity=workload.source.identity | more))


def with_code(workload: Workload, *parts: object) -> Workload:
    """The workload, known by further code that shaped it. Code can change the outputs without changing a weight."""
    code = digest(workload.source.code_digest, *parts)
    return workload.replace(source=replace(workload.source, code_digest=code))


def state_of(workload: Workload) -> object:
    """Compares equal for as long as nothing has changed the workload's model or inputs in place."""
    tensors = [*workload.model.parameters(), *tensors_in(workload.inputs)]
    places = [(tensor.device, tensor.stride() if not tensor.is_sparse_csr else None) for tensor in tensors]
    return model_digest(workload.model), tensors_digest(tensors_in(workload.inputs)), places


def model_digest(model: torch.nn.Module) -> str:
    """A hash of the model's layers, their plain attributes and their weights. It is the same on every device."""
    hasher = hashlib.sha256()
    for path, module in model.named_modules():
        attributes = {k: v for k, v in vars(module).items() if not k.startswith("_") and _is_plain(v)}
        hasher.update(digest(path, type(module).__qualname__, attributes).encode())
    hasher.update(tensors_digest([*model.parameters(), *model.buffers()]).encode())
    return hasher.hexdigest()


def tensors_digest(tensors: Iterable[torch.Tensor]) -> str:
    """A hash of their types, shapes and values, whatever their device and layout."""
    hasher = hashlib.sha256()
    for tensor in tensors:
        dense = tensor.detach() if tensor.layout == torch.strided else tensor.detach().to_dense()
        hasher.update(f"{dense.dtype}{tuple(dense.shape)}".encode())
        hasher.update(dense.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return hasher.hexdigest()


def _is_plain(value: object) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, tuple | list) else isinstance(value, _PLAIN)
