"""Damage to a converted model's outputs that their overall error hides: constant, clipped or partly zeroed answers.

An output is judged whole and by its parts, which are its slices along each axis but the batch's. Scores between 0
and 1 are thus not lost beside coordinates in the hundreds.
"""

import torch

# An error this large against the spread between samples leaves an answer little better than a constant one.
SPREAD_SHARE = 0.8
# Fewer samples have no spread to speak of.
FEWEST_SAMPLES = 4
# Below this share of an output's size, differences are those of fp32 rounding or of underflow.
NEGLIGIBLE = 1e-5
# A part is stuck only if at least this many of its values have become one value that they should not be.
STUCK_VALUES = 4
# Those values must also make up at least this share of the part.
STUCK_SHARE = 0.15
# Rounding upsets a few faint parts, such as channels that hardly ever fire. This share of stuck parts is damage.
MANY_STUCK = 0.05
# Likewise, noisy parts count as damage only if they make up this share of all parts.
MANY_NOISY = 0.25
# A part is faint if it is this much smaller than is typical of the output's parts.
FAINT = 0.2


def damage(got: torch.Tensor, wanted: torch.Tensor, rounding: float, is_real: bool) -> str | None:
    """Return what is wrong with one output, whose first axis is the samples, or None if nothing is.

    `rounding` is the relative step between neighbouring numbers in its precision. Random inputs hardly move the answers
    of many models, so only real samples are held to the spread between them.
    """
    finite = wanted.isfinite()
    if not wanted.is_floating_point() or not finite.any():
        return None
    got, wanted = (torch.where(finite, tensor.double(), 0) for tensor in (got, wanted))
    floor = NEGLIGIBLE * float(wanted.abs().max())
    check_spread = is_real and len(wanted) >= FEWEST_SAMPLES
    if _are_stuck(got.reshape(1, -1), wanted.reshape(1, -1), floor, rounding).item():
        return "many of its values are stuck at one, as when it is clipped"
    if check_spread and _are_noisy(got.reshape(len(got), 1, -1), wanted.reshape(len(got), 1, -1), floor).item():
        return "its error is as large as its spread between samples, so a constant answer would be as good"
    for axis in range(1, wanted.ndim):
        if wanted.shape[axis] <= 1:
            continue
        got_parts = _split_into_parts(got, axis)
        wanted_parts = _split_into_parts(wanted, axis)
        stuck = _are_stuck(
            got_parts.transpose(0, 1).flatten(1), wanted_parts.transpose(0, 1).flatten(1), floor, rounding
        )
        sizes = wanted_parts.norm(dim=(0, 2))
        if stuck.double().mean() >= MANY_STUCK or (stuck & (sizes > FAINT * sizes.median())).any():
            return f"{_name_parts(stuck, axis)} stuck at one value, as when it is zeroed or clipped"
        if check_spread:
            noisy = _are_noisy(got_parts, wanted_parts, floor)
            if noisy.double().mean() >= MANY_NOISY:
                return f"{_name_parts(noisy, axis)} off by as much as the spread between samples"
    return None


def _split_into_parts(output: torch.Tensor, axis: int) -> torch.Tensor:
    """Return the output shaped samples × parts × values, with one part for each slice along this axis."""
    return output.movedim(axis, 1).reshape(len(output), output.shape[axis], -1)


def _are_stuck(got: torch.Tensor, wanted: torch.Tensor, floor: float, rounding: float) -> torch.Tensor:
    """Return, for each row, whether many of its values have become its lowest value, its highest, or zero."""
    if got.shape[1] < STUCK_VALUES:
        return torch.zeros(len(got), dtype=torch.bool)
    stuck = []
    for value in (got.amin(dim=1, keepdim=True), got.amax(dim=1, keepdim=True), torch.zeros_like(got[:, :1])):
        leeway = 0.1 * wanted.std(dim=1, keepdim=True) + floor + 2 * rounding * value.abs()
        moved = ((got == value) & ((wanted - value).abs() > leeway)).sum(dim=1)
        # After a ReLU, values that were near zero become zero, beside those that already were.
        was_there = (wanted == value).sum(dim=1)
        stuck.append((moved >= max(STUCK_VALUES, STUCK_SHARE * got.shape[1])) & (moved > 2 * was_there))
    return torch.stack(stuck).any(dim=0)


def _are_noisy(got: torch.Tensor, wanted: torch.Tensor, floor: float) -> torch.Tensor:
    """Return whether each part's error is large against its spread between samples.

    The tensors are shaped samples × parts × values.
    """
    error = (got - wanted).square().mean(dim=(0, 2)).sqrt()
    spread = (wanted - wanted.mean(dim=0)).square().mean(dim=(0, 2)).sqrt()
    return (spread > 10 * floor) & (error > SPREAD_SHARE * spread)


def _name_parts(parts: torch.Tensor, axis: int) -> str:
    """Return the start of a sentence that names the flagged parts, up to and including its verb."""
    count = int(parts.sum())
    first = int(parts.nonzero()[0])
    if count > 1:
        return f"along its axis {axis}, part {first} and {count - 1} more are"
    return f"along its axis {axis}, part {first} is"
