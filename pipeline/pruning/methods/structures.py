"""Removes whole structures: neurons of feed-forward layers, attention heads, repeated blocks, or any of them."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import torch
from torch import nn

from pipeline.core.cache import Cache
from pipeline.core.entry_points import STRUCTURES
from pipeline.core.errors import Unsupported
from pipeline.data.calibration import Calibration
from pipeline.models.layers import matrix_of, prunable_weights
from pipeline.pruning.method import Method, Report
from pipeline.pruning.methods.attention_heads import find_attention
from pipeline.pruning.methods.blocks import Block, find_blocks, skip
from pipeline.pruning.methods.feedforward_graph import FeedForward, find_feedforwards, keep_neurons
from pipeline.pruning.methods.part_costs import PartTimer, costs_of, is_read_at_one_token
from pipeline.pruning.methods.removal_errors import RemovalErrors, refit_reader, removal_errors
from pipeline.pruning.methods.removal_plan import Part, plan_removal
from pipeline.pruning.proof import SHORTFALL
from pipeline.pruning.recovery.output_refit import layers_to_refit, refit_to_original
from pipeline.workload.tensors import Inputs

# Each of the two halves of finding the errors gets this share of the recovery's time, and so does each refit.
STEP_SHARE = 0.1
# A batch has about this many tokens or patches.
ROWS_PER_BATCH = 512
# A batch has this many samples if there is no feed-forward layer to count its rows by.
SAMPLES_PER_BATCH = 8
# Without data, halving a feed-forward layer is taken to hurt as much as a block that turns its input by 18°.
NEURONS_AGAINST_BLOCKS = 0.05
_WORDS = {"feedforward": "feed-forward neuron", "heads": "attention head", "layers": "repeated block"}


class Structures(Method):
    """The methods `feedforward`, `heads` and `layers`, alone or joined by `+`. Whatever costs least goes first."""

    # These are the words of the method's name, which the pruning stage sets.
    kinds: Sequence[str] = STRUCTURES
    # This times a part in an engine. Without it, a part's time is taken to follow its arithmetic.
    timer: PartTimer | None = None
    # That engine leaves out the tokens that nothing reads.
    runs_on_one_token = False

    def zero(self, fraction: float) -> None:
        """Do nothing, since structures are removed at once, in `finish` or `fit`."""

    def finish(self) -> None:
        """Remove, without data, the blocks that change their input least and each layer's weakest neurons."""
        parts = self._parts(
            {block.name: block.change * self._sizes[block.name] for block in self.blocks},
            lambda part, gone: NEURONS_AGAINST_BLOCKS * (gone / part.width) ** 2 * self._sizes[part.reader],
            {name: float(weights) for name, weights in self._sizes.items()},
        )
        self._remove(self._plan(parts), self._weakest_neurons_first)

    def fit(self, original: nn.Module, calibration: Calibration, cache: Cache, seconds: float) -> None:
        """Remove what moves the outputs least for the time that it saves, and refit the rest towards the original's.

        `cache` is for work that every share of this model and data has in common.
        """
        rows_per_sample = max((part.rows for part in self.feedforwards), default=ROWS_PER_BATCH // SAMPLES_PER_BATCH)
        size = max(ROWS_PER_BATCH // rows_per_sample, 1)
        augment = calibration.dataset.augment(original)

        def batches(epoch: int) -> Iterator[Inputs]:
            return map(augment, calibration.by_length(size, epoch))

        def fill(entry: Path) -> None:
            errors = removal_errors(self.model, self.blocks, self.feedforwards, batches(0), STEP_SHARE * seconds)
            errors.save(entry / "errors.pt")

        errors = RemovalErrors.load(cache.entry("removal_errors", [*self._sizes], fill) / "errors.pt")
        costs, is_timed = costs_of(self.model, self.blocks, self.feedforwards, self.timer)
        if self.timer and not is_timed:
            self.report.notes.append(
                "The engine could not run the layers alone, so they were weighed by their arithmetic."
            )
        plan = self._plan_by_time(errors, costs)
        for name in plan.keys() & errors.neurons.keys():
            refit_reader(self.model.get_submodule(name), errors.neurons[name], plan[name])
        self._remove(plan, lambda part: errors.neurons[part.reader].order)
        # The random draws that follow must not depend on whether the errors came from the cache.
        torch.manual_seed(calibration.seed)
        for epoch, names in enumerate(layers_to_refit(self.model, self.inputs), start=1):
            refit_to_original(self.model, original, names, batches(epoch), time.monotonic() + STEP_SHARE * seconds)

    def repeat(self, report: Report) -> None:
        blocks = {block.name: block for block in self.blocks}
        parts = {part.reader: part for part in self.feedforwards}
        for name, neurons in report.removed:
            if name in blocks:
                skip(self.model, blocks[name])
            else:
                self.kept_inputs[name] = sorted(set(range(parts[name].width)) - set(neurons))
                keep_neurons(self.model, parts[name], torch.tensor(self.kept_inputs[name]))

    def removable_shares(self) -> tuple[float, float]:
        """Return the shares of the weights that lie in layers that can be narrowed, and in blocks."""
        sizes = self._sizes
        total = sum(self._included.values())
        in_feedforwards = sum(sizes[part.reader] for part in self.feedforwards)
        in_blocks = sum(sizes[block.name] for block in self.blocks)
        return in_feedforwards / total, in_blocks / total

    @cached_property
    def blocks(self) -> list[Block]:
        """The blocks that may be skipped."""
        found = find_blocks(self.model, self.inputs) if "layers" in self.kinds else []
        return [block for block in found if self._may_prune(block.name)]

    @cached_property
    def feedforwards(self) -> list[FeedForward]:
        """The feed-forward layers and the attention layers that may be narrowed."""
        found = find_feedforwards(self.model, self.inputs) if "feedforward" in self.kinds else []
        found += find_attention(self.model, self.inputs) if "heads" in self.kinds else []
        return [part for part in found if part.width > self._unit(part) and all(map(self._may_prune, part.layers))]

    @property
    def sought(self) -> str:
        """What the method removes, for messages."""
        return " or ".join(_WORDS[kind] for kind in self.kinds)

    def _unit(self, part: FeedForward) -> int:
        """Return how many of the part's neurons go at once."""
        return part.head_size if part.head_size > 1 else self.options.round_to

    def _may_prune(self, name: str) -> bool:
        """Return whether none of the prunable weights in the module of this name is excluded."""
        weights = prunable_weights(self.model.get_submodule(name))
        return all(id(weight) in self._included for weight in weights.values())

    def _weight_count(self, name: str) -> int:
        """Return the number of prunable weights in the module of this name."""
        return sum(weight.numel() for weight in prunable_weights(self.model.get_submodule(name)).values())

    @cached_property
    def _included(self) -> dict[int, int]:
        """The size of each weight that may be pruned, by the weight's id."""
        return {id(weight): weight.numel() for weight in self.weights.values()}

    @cached_property
    def _sizes(self) -> dict[str, int]:
        """The number of weights in each block and feed-forward layer, by its name."""
        held = {block.name: (block.name,) for block in self.blocks} | {
            part.reader: part.layers for part in self.feedforwards
        }
        if not held:
            raise Unsupported(
                f"This model has no {self.sought} that can go, outside those excluded. Try prune_method=channels."
            )
        return {name: sum(map(self._weight_count, modules)) for name, modules in held.items()}

    def _parts(
        self, block_errors: dict[str, float], neuron_error: Callable[[FeedForward, int], float], costs: dict[str, float]
    ) -> list[Part]:
        """Return the blocks and feed-forward layers as parts for `plan_removal`, with these errors and costs."""
        parts = [Part(name, self._sizes[name], costs[name], {1: error}) for name, error in block_errors.items()]
        for part in self.feedforwards:
            name = part.reader
            unit = self._unit(part)
            counts = (part.width - left for left in range((part.width - 1) // unit * unit, 0, -unit))
            errors = {count: neuron_error(part, count) for count in counts}
            parts.append(Part(name, self._sizes[name], costs[name], errors, part.width))
        return parts

    def _plan_by_time(self, errors: RemovalErrors, costs: dict[str, float]) -> dict[str, int]:
        """Return the plan that saves most for its error.

        Where an engine runs the last feed-forward layer on one token, narrowing that layer saves nothing. If its block
        is skipped, the same then holds for the one before it.
        """

        def neuron_error(part: FeedForward, gone: int) -> float:
            return float(errors.neurons[part.reader].errors[gone])

        on_all_tokens = [part for part in self.feedforwards if part.rows > 1 and part.head_size == 1]
        if not (
            self.runs_on_one_token
            and on_all_tokens
            and is_read_at_one_token(self.model, self.inputs, on_all_tokens[-1])
        ):
            return self._plan(self._parts(errors.blocks, neuron_error, costs))
        for last in reversed(on_all_tokens):
            costs = costs | {last.reader: costs[last.reader] / last.rows}
            plan = self._plan(self._parts(errors.blocks, neuron_error, costs))
            if not any(block.name in plan and last.reader.startswith(f"{block.name}.") for block in self.blocks):
                break
        return plan

    def _plan(self, parts: list[Part]) -> dict[str, int]:
        """Return how many units to remove from each part. Raises Unsupported if the share cannot be reached."""
        total = sum(self._included.values())

        def share_of(plan: dict[str, int]) -> float:
            return sum(plan.get(part.name, 0) / part.units * part.weights for part in parts) / total

        most = share_of(plan_removal(parts, total))
        if most < self.share - SHORTFALL:
            raise Unsupported(
                f"Removing every {self.sought} that can go takes {most:.0%} of this model's weights, "
                f"not {self.share:.0%}. Lower prune."
            )
        return plan_removal(parts, self.share * total)

    def _weakest_neurons_first(self, part: FeedForward) -> torch.Tensor:
        """Return the layer's neurons in rising order of the product of their weights' norms."""
        strength = matrix_of(self.model.get_submodule(part.reader)).norm(dim=0)
        for name in part.makers:
            strength = strength * matrix_of(self.model.get_submodule(name)).norm(dim=1).view(-1, part.width).prod(dim=0)
        by_head = strength.view(-1, part.head_size).mean(dim=1)
        return by_head.repeat_interleave(part.head_size).argsort(stable=True)

    def _remove(self, plan: dict[str, int], order_of: Callable[[FeedForward], torch.Tensor]) -> None:
        """Carry out the plan and record it in the report. `order_of` gives a layer's neurons in removal order."""
        skipped = [block.name for block in self.blocks if block.name in plan]
        narrowed = [part for part in self.feedforwards if part.reader in plan]
        report = self.report
        report.removed = [(name, []) for name in skipped]
        report.removed += [(part.reader, order_of(part)[: plan[part.reader]].tolist()) for part in narrowed]
        self.repeat(report)
        if skipped:
            report.facts["pruning.removed_layers"] = ",".join(skipped)
        for fact, are_heads in (("pruning.feedforward_widths", False), ("pruning.heads", True)):
            left = [
                f"{part.reader}={(part.width - plan[part.reader]) // part.head_size}/{part.width // part.head_size}"
                for part in narrowed
                if (part.head_size > 1) == are_heads
            ]
            if left:
                report.facts[fact] = ",".join(left)
