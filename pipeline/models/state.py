"""Fitting a checkpoint's keys to a model, strictly."""

from collections.abc import Collection

import torch

from pipeline.errors import UserError
from pipeline.models.checkpoint import State

_COMPILED = "_orig_mod."


def load_state(model: torch.nn.Module, state: State, name: str, head_argument: str = "num_classes") -> None:
    """Load the weights in place. Raises UserError, naming the file `name`, for any missing, spare or misfit key."""
    own = {key: value for key, value in model.state_dict(keep_vars=True).items() if isinstance(value, torch.Tensor)}
    if not any(_COMPILED in key for key in own):
        state = {key.replace(_COMPILED, ""): value for key, value in state.items()}
    if not any(key.endswith("_orig") for key in own):
        state = _masks_applied(state)
    state = _without_prefix(state, own)

    # safetensors stores a shared weight once, and old checkpoints lack BatchNorm's counter.
    loaded = {id(own[key]) for key in state if key in own}
    missing = [key for key in own if id(own[key]) not in loaded and not key.endswith("num_batches_tracked")]
    unexpected = [key for key in state if key not in own]
    if missing or unexpected:
        faults = [
            f"{verb} {_some(keys)}" for verb, keys in (("lacks", missing), ("has no use for", unexpected)) if keys
        ]
        faults = [f"{'the checkpoint' if fault.startswith('lacks') else 'the model'} {fault}" for fault in faults]
        raise UserError(f"{name} does not fit the model: {', and '.join(faults)}. Check model and model_args.")
    _check_shapes(own, state, name, head_argument)
    model.load_state_dict(state, strict=False)


def _masks_applied(state: State) -> State:
    """torch's pruner saves `weight_orig` and `weight_mask` in place of `weight`."""
    merged = dict(state)
    for base in (key.removesuffix("_orig") for key in state if key.endswith("_orig")):
        if f"{base}_mask" in state:
            merged[base] = merged.pop(f"{base}_orig") * merged.pop(f"{base}_mask")
    return merged


def _without_prefix(state: State, own: Collection[str]) -> State:
    """Wrappers add prefixes. Strip as few as fit best, so that a real child named `module` is kept."""
    candidates = [state]
    while len({key.partition(".")[0] for key in state}) == 1 and all("." in key for key in state):
        state = {key.partition(".")[2]: value for key, value in state.items()}
        candidates.append(state)
    return max(candidates, key=lambda candidate: sum(key in own for key in candidate))


def _check_shapes(own: State, state: State, name: str, head_argument: str) -> None:
    misfits = [key for key in own if key in state and own[key].shape != state[key].shape]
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


def _some(keys: list[str]) -> str:
    return ", ".join(keys[:3]) + (f" and {len(keys) - 3} more" if len(keys) > 3 else "")
