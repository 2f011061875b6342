"""Reading a checkpoint file without running code from it."""

import argparse
import pickle
import re
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from pipeline.errors import UserError, one_line

State = dict[str, torch.Tensor]
_USUAL_KEYS = ("state_dict", "model_state_dict", "model", "model_state", "net", "network", "module", "weights")


def read_checkpoint(path: Path, trusted: bool) -> State | torch.nn.Module:
    """The weights in a file, or the whole model if one was pickled."""
    try:
        content = _read(path, trusted)
    except UserError:
        raise
    except (ModuleNotFoundError, AttributeError) as error:
        raise UserError(
            f"{path.name} holds a class that cannot be found ({error}). "
            "Point model= at the file that defines it, or save model.state_dict() instead."
        ) from None
    except Exception as error:
        raise _unreadable(path, one_line(error)) from None
    found = _weights_in(content, path)
    while isinstance(found, torch.nn.DataParallel):
        found = found.module
    return found


def _unreadable(path: Path, cause: str) -> UserError:
    return UserError(f"{path.name} is not a checkpoint, or is cut off ({cause}). Copy or download it again.")


def _read(path: Path, trusted: bool) -> Any:
    with path.open("rb") as file:
        head = file.read(64)
    if head[8:9] == b"{":
        return load_file(path)
    if head.startswith(b"version https://git-lfs"):
        raise UserError(f"{path.name} is a Git LFS pointer, not the weights. Run: git lfs pull")
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                raise UserError(f"{path.name} is TorchScript, which cannot be pruned. Give a saved state_dict.")
    if trusted:
        return torch.load(path, map_location="cpu", weights_only=False)
    try:
        with torch.serialization.safe_globals([argparse.Namespace]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        names = re.findall(r"GLOBAL (\S+)", str(error))
        with suppress(ValueError, RuntimeError, pickle.UnpicklingError):
            names = sorted(set(torch.serialization.get_unsafe_globals_in_checkpoint(path)) - {"argparse.Namespace"})
        if not names:
            raise _unreadable(path, "torch.load cannot parse it") from None
        raise UserError(
            f"{path.name} holds pickled objects that run code when loaded: {', '.join(names[:6])}. "
            "If you trust its source, add trust_checkpoint=true; otherwise ask for a plain state_dict."
        ) from None


def _weights_in(content: Any, path: Path) -> State | torch.nn.Module:
    if isinstance(content, torch.nn.Module):
        return content
    if isinstance(content, Mapping):
        holders = {key: value for key, value in content.items() if _holds_weights(value)}
        for key in _USUAL_KEYS:
            if key in holders:
                return _weights_in(holders[key], path)
        if len(holders) > 1:
            raise UserError(
                f"{path.name} holds several sets of weights ({', '.join(map(str, holders))}). Save the one you mean."
            )
        if holders:
            return _weights_in(next(iter(holders.values())), path)
        if _holds_weights(content):
            return {str(key): value for key, value in content.items() if isinstance(value, torch.Tensor)}
    raise UserError(f"{path.name} holds no weights. Save them with torch.save(model.state_dict(), path).")


def _holds_weights(value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(
            isinstance(item, torch.Tensor) or (key in _USUAL_KEYS and _holds_weights(item))
            for key, item in value.items()
        )
    return isinstance(value, torch.nn.Module)
