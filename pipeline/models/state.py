"""Choosing a checkpoint's set of weights, and loading it as torch does."""

import re
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from pipeline.core.errors import UserError, did_you_mean, one_line, some
from pipeline.models.checkpoint import State

# With this value, `weights_key` takes the set that stands under no key.
TOP_LEVEL = "top"
# torch.compile adds this to the keys of the module that it wraps.
_COMPILED = "_orig_mod."
# At most this many leading parts of a key are taken for the prefixes of wrappers.
_MAX_PREFIXES = 5
# Counters that profilers and libraries put into a model's own modules. No weight is lost with them.
_BOOKKEEPING = ("total_ops", "total_params", "num_batches_tracked", "position_ids")


@dataclass(frozen=True)
class Chosen:
    """One set of a checkpoint's weights, under the model's own keys."""

    # The value of `weights_key` that selects this set.
    key: str
    content: State | torch.nn.Module
    # The keys of the same state dict that lie outside this set's prefix.
    beside: tuple[str, ...] = ()


def choose(
    sets: Mapping[str, State | torch.nn.Module], model: torch.nn.Module, wanted: str | None, name: str
) -> Chosen:
    """Return the set that `weights_key` names, or else the one that fits the model best.

    Raise UserError if several different sets fit as well.
    """
    own_keys = set(model.state_dict())
    options = [option for key, content in sets.items() for option in _options(key, content, own_keys)]

    def matching_keys(option: Chosen) -> int:
        if isinstance(option.content, torch.nn.Module):
            return len(own_keys)
        return len(own_keys & set(option.content))

    # The set at the top of a checkpoint has no key of its own.
    named = [option for option in options if wanted is None or f".{wanted}." in f".{option.key or TOP_LEVEL}."]
    eligible = named or options
    most = max(map(matching_keys, eligible))
    best = [option for option in eligible if matching_keys(option) == most]
    keys = [option.key or TOP_LEVEL for option in best]
    if not named:
        others = f" Choose from {some(keys)}." if keys != [TOP_LEVEL] else " Drop weights_key."
        raise UserError(f"{name} has no set of weights called {wanted}.{did_you_mean(str(wanted), keys) or others}")
    if wanted in keys:
        return best[keys.index(wanted)]
    if not most or all(_have_same_weights(option, best[0], own_keys) for option in best[1:]):
        return best[0]
    raise UserError(
        f"{name} holds several sets of weights ({some(keys)}). Choose the one to ship, such as weights_key={keys[0]}"
    )


def _have_same_weights(one: Chosen, other: Chosen, own_keys: set[str]) -> bool:
    """Return whether two sets give the model the very same tensors."""
    states = [part.state_dict() if isinstance(part, torch.nn.Module) else part for part in (one.content, other.content)]
    ours, theirs = ({key: state[key] for key in own_keys if torch.is_tensor(state.get(key))} for state in states)
    return ours.keys() == theirs.keys() and all(torch.equal(ours[key], theirs[key]) for key in ours)


def _options(key: str, content: State | torch.nn.Module, own_keys: set[str]) -> Iterator[Chosen]:
    """Yield the ways to read this set: as it is, and from inside each wrapper whose prefix hides the model's keys."""
    if isinstance(content, torch.nn.Module):
        yield Chosen(key, content)
        return
    state = dict(content)
    if not any(_COMPILED in name for name in own_keys):
        state = {name.replace(_COMPILED, ""): value for name, value in state.items()}
    if not any(name.endswith("_orig") for name in own_keys):
        state = _masks_applied(state)
    for prefix in ["", *_wrapper_prefixes(state, own_keys)]:
        inside: Any = OrderedDict(
            (name.removeprefix(prefix), value) for name, value in state.items() if name.startswith(prefix)
        )
        versions = getattr(content, "_metadata", None) or {}
        # The metadata is keyed by module path, which lacks the dot that a prefix ends with.
        inside._metadata = {
            f"{path}.".removeprefix(prefix)[:-1]: version
            for path, version in versions.items()
            if f"{path}.".startswith(prefix)
        }
        beside = tuple(name for name in state if not name.startswith(prefix))
        yield Chosen(f"{key}.{prefix}".strip("."), inside, beside)


def _wrapper_prefixes(state: State, own_keys: set[str]) -> list[str]:
    """Return the prefixes, such as `module.`, under which the state has keys of the model."""
    prefixes = []
    for name in state:
        for depth in range(1, min(name.count("."), _MAX_PREFIXES) + 1):
            *wrappers, rest = name.split(".", depth)
            if rest in own_keys:
                prefixes.append(".".join(wrappers) + ".")
    prefixes = list(dict.fromkeys(prefixes))
    if own_keys <= set(state):
        # The state fits as it is, so a prefix that the model's own keys begin with is a real child, not a wrapper.
        return [prefix for prefix in prefixes if not any(name.startswith(prefix) for name in own_keys)]
    return prefixes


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
    of_extra_layers = [key for key in spare if _family(key) in families and not key.endswith(_BOOKKEEPING)]
    if missing or of_extra_layers:
        faults = {"the checkpoint lacks": missing, "the model has no use for": spare if missing else of_extra_layers}
        description = ", and ".join(f"{fault} {some(keys)}" for fault, keys in faults.items() if keys)
        raise UserError(f"{name} does not fit the model: {description}. Check model and model_args.")
    left = [*spare, *chosen.beside]
    return [f"{name} also holds {some(left)}, which the model has no use for and which was left."] if left else []


def _family(key: str) -> str:
    """Return the key's first part with every number set to 0.

    So layer4 and layer5 are of one family, since a checkpoint with one layer more is of another model.
    """
    return re.sub(r"\d+", "0", key.partition(".")[0])


def _masks_applied(state: State) -> State:
    """Return the state with `weight` in place of each `weight_orig` and `weight_mask` that torch's pruner saved."""
    merged = dict(state)
    for base in (key.removesuffix("_orig") for key in state if key.endswith("_orig")):
        if f"{base}_mask" in state:
            merged[base] = merged.pop(f"{base}_orig") * merged.pop(f"{base}_mask")
    return merged


def _check_shapes(own: State, state: State, name: str, head_argument: str) -> None:
    """Raise UserError if a weight has another shape in the checkpoint, with advice if only the class count differs."""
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
