"""Choosing a checkpoint's set of weights, and loading it as torch does."""

import re
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from pipeline.core.errors import UserError, did_you_mean, one_line, some
from pipeline.models.checkpoint import USUAL_KEYS, State

_COMPILED = "_orig_mod."
_MAX_PREFIXES = 5
# Counters that profilers and libraries put into a model's own modules. No weight is lost with them.
_BOOKKEEPING = ("total_ops", "total_params", "num_batches_tracked", "position_ids")


@dataclass(frozen=True)
class Chosen:
    """One set of a checkpoint's weights, under the model's own keys."""

    key: str  # what `weights_key` would be for it
    content: State | torch.nn.Module
    beside: tuple[str, ...] = ()  # keys of the same state dict that lie outside its prefix


def choose(
    sets: Mapping[str, State | torch.nn.Module], model: torch.nn.Module, wanted: str | None, name: str
) -> tuple[Chosen, list[str]]:
    """The set that `weights_key` names, or else the one that fits the model; and a note if others fit too."""
    own = set(model.state_dict())
    options = [option for key, content in sets.items() for option in _options(key, content, own)]

    def fit(option: Chosen) -> int:
        return len(own) if isinstance(option.content, torch.nn.Module) else len(own & set(option.content))

    named = [option for option in options if wanted is None or f".{wanted}." in f".{option.key}."]
    most = max(map(fit, named or options))
    best = [option for option in named or options if fit(option) == most]
    keys = [option.key for option in best]
    if not named:
        hint = did_you_mean(str(wanted), keys) or (f" Choose from {some(keys)}." if any(keys) else " Drop weights_key.")
        raise UserError(f"{name} has no set of weights called {wanted}.{hint}")
    if exact := [option for option in best if option.key == wanted]:
        return exact[0], []
    if len(best) == 1 or not most:
        return best[0], []
    usual = [option for option in best if not option.key or set(option.key.split(".")) <= set(USUAL_KEYS)]
    if not usual:
        raise UserError(f"{name} holds several sets of weights ({some(keys)}). Choose one: weights_key={keys[0]}")
    others = [option.key for option in best if option is not usual[0]]
    taken = usual[0].key or "the one at its top"
    return usual[0], [
        f"{name} holds several sets of weights. {taken} was measured; weights_key={others[0]} takes "
        f"{'the other' if len(others) == 1 else f'another of {some(others)}'}."
    ]


def _options(key: str, content: State | torch.nn.Module, own: set[str]) -> Iterator[Chosen]:
    """Wrappers add prefixes. Each one under which the model's keys are found is an option, and so is none."""
    if isinstance(content, torch.nn.Module):
        yield Chosen(key, content)
        return
    state = dict(content)
    if not any(_COMPILED in name for name in own):
        state = {name.replace(_COMPILED, ""): value for name, value in state.items()}
    if not any(name.endswith("_orig") for name in own):
        state = _masks_applied(state)
    splits = (name.split(".", count) for name in state for count in range(1, min(name.count("."), _MAX_PREFIXES) + 1))
    prefixes = dict.fromkeys(".".join(parts[:-1]) + "." for parts in splits if parts[-1] in own)
    # A prefix that the model's own keys begin with is a real child, not a wrapper, if the state fits as it is.
    fits_as_it_is = own <= set(state)
    for prefix in ["", *(p for p in prefixes if not (fits_as_it_is and any(name.startswith(p) for name in own)))]:
        inside: Any = OrderedDict((k.removeprefix(prefix), v) for k, v in state.items() if k.startswith(prefix))
        versions = getattr(content, "_metadata", None) or {}
        inside._metadata = {
            f"{k}.".removeprefix(prefix)[:-1]: v for k, v in versions.items() if f"{k}.".startswith(prefix)
        }
        beside = tuple(name for name in state if not name.startswith(prefix))
        yield Chosen(f"{key}.{prefix}".strip("."), inside, beside)


def load_state(model: torch.nn.Module, chosen: Chosen, name: str, head_argument: str = "num_classes") -> list[str]:
    """Load the weights in place, and return a note on the keys that were left.

    Raises UserError, naming the file `name`, for a weight that is missing or misfits, or that a larger model would use.
    """
    state = chosen.content
    assert not isinstance(state, torch.nn.Module)
    own = {key: value for key, value in model.state_dict(keep_vars=True).items() if isinstance(value, torch.Tensor)}
    _check_shapes(own, state, name, head_argument)
    try:
        missing, spare = model.load_state_dict(state, strict=False)
    except RuntimeError as error:
        raise UserError(f"{name} does not fit the model ({one_line(error)}). Check model and model_args.") from None
    # safetensors stores a shared weight once.
    loaded = {id(own[key]) for key in state if key in own}
    missing = [key for key in missing if id(own.get(key)) not in loaded and not key.endswith("num_batches_tracked")]
    families = {_family(key) for key in own}
    within = [key for key in spare if _family(key) in families and not key.endswith(_BOOKKEEPING)]
    if missing or within:
        faults = {"the checkpoint lacks": missing, "the model has no use for": spare if missing else within}
        said = ", and ".join(f"{fault} {some(keys)}" for fault, keys in faults.items() if keys)
        raise UserError(f"{name} does not fit the model: {said}. Check model and model_args.")
    left = [*spare, *chosen.beside]
    return [f"{name} also holds {some(left)}, which the model has no use for and which was left."] if left else []


def _family(key: str) -> str:
    """The same for layer4 and layer5, since a checkpoint with one layer more is of another model."""
    return re.sub(r"\d+", "0", key.partition(".")[0])


def _masks_applied(state: State) -> State:
    """torch's pruner saves `weight_orig` and `weight_mask` in place of `weight`."""
    merged = dict(state)
    for base in (key.removesuffix("_orig") for key in state if key.endswith("_orig")):
        if f"{base}_mask" in state:
            merged[base] = merged.pop(f"{base}_orig") * merged.pop(f"{base}_mask")
    return merged


def _check_shapes(own: State, state: State, name: str, head_argument: str) -> None:
    misfits = [key for key in own if key in state and not is_lazy(own[key]) and own[key].shape != state[key].shape]
    if not misfits:
        return
    last = misfits[-1]
    is_head = all(own[key].shape[1:] == state[key].shape[1:] and state[key].ndim for key in misfits)
    if is_head and len({len(state[key]) for key in misfits}) == 1:
        raise UserError(
            f"{name} has a head for {len(state[last])} classes and the model has {len(own[last])} ({last}). "
            f"Add +model_args.{head_argument}={len(state[last])}"
        )
    raise UserError(
        f"{name} does not fit the model: {misfits[0]} is {list(state[misfits[0]].shape)} in the checkpoint and "
        f"{list(own[misfits[0]].shape)} in the model. Check model and model_args."
    )
