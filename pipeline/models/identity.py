"""A hash of what a model is, by content."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace

import torch

from pipeline.cache import digest
from pipeline.tensors import tensors_in
from pipeline.workload import Workload

_PLAIN = (bool, int, float, str, type(None))


def workload_digest(workload: Workload) -> str:
    """A hash of all that decides a workload's outputs for one sample. Stored runs are checked against it."""
    shapes = [(tuple(tensor.shape[1:]), tensor.dtype, tensor.is_contiguous()) for tensor in tensors_in(workload.inputs)]
    engine = workload.engine and workload.engine.identity
    return digest(model_digest(workload.model), workload.source.code_digest, workload.flags.tf32, shapes, engine)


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
        hasher.update(repr((path, type(module).__qualname__, sorted(attributes.items()))).encode())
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
