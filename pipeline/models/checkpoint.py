"""Reading a checkpoint file without running code from it."""

import argparse
import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from pipeline.core.errors import UserError, one_line, some
from pipeline.core.text_files import read_json

# A state dict holds tensors, and whatever a module keeps as its extra state.
State = dict[str, Any]
# Training scripts usually save a model's weights under one of these keys. The likeliest comes first.
USUAL_KEYS = ("state_dict", "model_state_dict", "model", "model_state", "net", "network", "module", "weights")
_WEIGHTS_FILES = ("*.safetensors", "*.bin", "*.pt", "*.pth", "*.ckpt")
# Weights are looked for in this many levels of nested dicts.
_MAX_DEPTH = 4


def checkpoint_files(path: Path) -> list[Path]:
    """Return the files of the checkpoint that this file, folder, index or shard belongs to."""
    folder = path if path.is_dir() else path.parent
    # An index of safetensors shards comes before any other.
    indices = sorted(folder.glob("*.index.json"), key=lambda index: "safetensors" not in index.name)
    if path.suffix.lower() == ".json" and path.is_file():
        return _shards(path)
    if not path.is_dir():
        if "-of-" in path.name:
            for index in indices:
                shards = _shards(index)
                if path in shards:
                    return shards
        return [path]
    if indices:
        return _shards(indices[0])
    files = []
    for pattern in _WEIGHTS_FILES:
        files += [file for file in sorted(path.glob(pattern)) if file.name != "training_args.bin"]
    if len(files) != 1:
        found = f"several checkpoints ({some([file.name for file in files])})" if files else "no checkpoint"
        raise UserError(f"The folder {path} holds {found}. Give weights the path of one file.")
    return files


def _shards(index: Path) -> list[Path]:
    """Return the shards that the index lists. Raises UserError if it lists none, or if one is missing."""
    content = read_json(index)
    names = content.get("weight_map") if isinstance(content, dict) else None
    if not (names and isinstance(names, dict)):
        raise UserError(f"{index.name} has no weight_map of shards. Give weights a checkpoint's path.")
    shards = [index.parent / name for name in sorted(set(map(str, names.values())))]
    if missing := [shard.name for shard in shards if not shard.is_file()]:
        raise UserError(f"{index.name} lists {some(missing)}, which is not beside it. Copy every shard.")
    return shards


def read_checkpoint(files: Sequence[Path], trusted: bool) -> dict[str, State | torch.nn.Module]:
    """Return each set of weights or pickled model in a checkpoint, by its dotted key there, the likeliest first."""
    contents = [_read_or_explain(file, trusted) for file in files]
    if len(contents) > 1 and not all(isinstance(shard, Mapping) for shard in contents):
        raise _unreadable(files[0], "a shard is no state dict")
    whole = contents[0] if len(contents) == 1 else {key: value for shard in contents for key, value in shard.items()}
    sets = dict(_sets_in(whole, ()))
    if not sets:
        raise UserError(f"{files[0].name} holds no weights. Save them with torch.save(model.state_dict(), path).")
    return sets


def _read_or_explain(path: Path, trusted: bool) -> Any:
    """Return what the file holds, and turn any failure into a UserError that says what to do."""
    try:
        return _read(path, trusted)
    except UserError:
        raise
    except (ModuleNotFoundError, AttributeError) as error:
        raise UserError(
            f"{path.name} holds a class that cannot be found ({error}). "
            "Point model= at the file that defines it, or save model.state_dict() instead."
        ) from None
    except Exception as error:
        raise _unreadable(path, one_line(error)) from None


def _unreadable(path: Path, cause: str) -> UserError:
    return UserError(f"{path.name} is not a checkpoint, or is cut off ({cause}). Copy or download it again.")


def _read(path: Path, trusted: bool) -> Any:
    """Return what the file holds. Pickled objects that run code are loaded only if the file is `trusted`."""
    with path.open("rb") as file:
        head = file.read(64)
    # A safetensors file begins with eight bytes that give its header's length, and then that header in JSON.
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


def _sets_in(content: Any, keys: tuple[str, ...]) -> Iterator[tuple[str, State | torch.nn.Module]]:
    """Yield each model and state dict in `content` with its dotted key. `keys` is the path that led to `content`."""
    while isinstance(content, torch.nn.DataParallel):
        content = content.module
    if isinstance(content, torch.nn.Module):
        yield ".".join(keys), content
    # A dict with `param_groups` is an optimiser's state, which holds no weights.
    elif isinstance(content, Mapping) and len(keys) < _MAX_DEPTH and "param_groups" not in content:
        for key in sorted(content, key=lambda key: USUAL_KEYS.index(key) if key in USUAL_KEYS else len(USUAL_KEYS)):
            if not str(key).endswith("_extra_state"):
                yield from _sets_in(content[key], (*keys, str(key)))
        if any(isinstance(value, torch.Tensor) for value in content.values()):
            state: Any = OrderedDict(
                (str(key), value)
                for key, value in content.items()
                if isinstance(value, torch.Tensor) or str(key).endswith("_extra_state")
            )
            # The metadata holds the modules' versions, by which torch converts old keys.
            state._metadata = getattr(content, "_metadata", None)
            yield ".".join(keys), state
