"""Removing whole structures: neurons of feed-forward layers, repeated blocks, or both."""

import time
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

import torch
from torch import nn

from pipeline.core.cache import Cache
from pipeline.core.errors import Unsupported
from pipeline.data.calibration import Calibration
from pipeline.models.layers import matrix_of, prunable_weights
from pipeline.pruning.method import Method, Report
from pipeline.pruning.methods.blocks import Block, find_blocks, skip
from pipeline.pruning.methods.feedforward_graph import FeedForward, find_feedforwards, keep_neurons
from pipeline.pruning.methods.part_costs import PartTimer, costs_of
from pipeline.pruning.methods.removal_errors import RemovalErrors, refit_reader, removal_errors
from pipeline.pruning.methods.removal_plan import Part, plan_removal
from pipeline.pruning.proof import SHORTFALL
from pipeline.pruning.recovery.output_refit import layers_to_refit, refit_to_original
from pipeline.workload.tensors import Inputs

# Of the recovery's time: for each of the two halves of finding the errors, and for each refit towards the original.
STEP_SHARE = 0.1
# A batch has about this many tokens or patches; or this many samples, without a feed-forward layer to tell by.
ROWS_PER_BATCH, SAMPLES_PER_BATCH = 512, 8
# Without data, halving a feed-forward layer is taken to hurt as much as a block that turns its input by 18°.
NEURONS_AGAINST_BLOCKS = 0.05


class Structures(Method):
    """`prune_method=feedforward+layers`, which takes whichever of the two costs less."""

    narrows, skips = True, True
    sought = "feed-forward layer or repeated block"
    # Times a part in an engine. Without it, a part's time is taken to follow its arithmetic.
    timer: PartTimer | None = None

    def zero(self, fraction: float) -> None:
        """Structures go at once, in `finish` or `fit`."""

    def finish(self) -> None:
        """Without data: the blocks that change their input least, and from each layer alike its faintest neurons."""
        parts = self._parts(
            {block.name: block.change * self._sizes[block.name] for block in self.blocks},
            lambda part, gone: NEURONS_AGAINST_BLOCKS * (gone / part.width) ** 2 * self._sizes[part.reader],
            {name: float(weights) for name, weights in self._sizes.items()},
        )
        self._remove(self._plan(parts), self._faintest_first)

    def fit(self, original: nn.Module, calibration: Calibration, cache: Cache, seconds: float) -> None:
        """Remove what moves the outputs least for the time that it saves, and refit the rest towards the original's.

        `cache` is for work that every share of this model and data has in common.
        """
        size = max(
            ROWS_PER_BATCH // max((p.rows for p in self.feedforwards), default=ROWS_PER_BATCH // SAMPLES_PER_BATCH), 1
        )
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
        plan = self._plan(
            self._parts(errors.blocks, lambda part, gone: float(errors.neurons[part.reader].errors[gone]), costs)
        )
        for name in plan.keys() & errors.neurons.keys():
            refit_reader(self.model.get_submodule(name), errors.neurons[name], plan[name])
        self._remove(plan, lambda part: errors.neurons[part.reader].order)
        torch.manual_seed(calibration.seed)  # as it would be had the cache had nothing
        for epoch, names in enumerate(layers_to_refit(self.model, self.inputs), start=1):
            refit_to_original(self.model, original, names, batches(epoch), time.monotonic() + STEP_SHARE * seconds)

    def repeat(self, report: Report) -> None:
        blocks, parts = {block.name: block for block in self.blocks}, {part.reader: part for part in self.feedforwards}
        for name, neurons in report.removed:
            if name in blocks:
                skip(self.model, blocks[name])
            else:
                self.kept_inputs[name] = sorted(set(range(parts[name].width)) - set(neurons))
                keep_neurons(self.model, parts[name], torch.tensor(self.kept_inputs[name]))

    def removable_shares(self) -> tuple[float, float]:
        """Of the weights, those in feed-forward layers and those in blocks."""
        sizes, total = self._sizes, sum(self._included.values())
        return sum(sizes[p.reader] for p in self.feedforwards) / total, sum(sizes[b.name] for b in self.blocks) / total

    @cached_property
    def blocks(self) -> list[Block]:
        """Those that may go."""
        found = find_blocks(self.model, self.inputs) if self.skips else []
        return [block for block in found if self._may_prune(block.name)]

    @cached_property
    def feedforwards(self) -> list[FeedForward]:
        """Those that may be narrowed."""
        found = find_feedforwards(self.model, self.inputs) if self.narrows else []
        return [p for p in found if p.width > self.options.round_to and all(map(self._may_prune, p.layers))]

    def _may_prune(self, name: str) -> bool:
        return {*map(id, prunable_weights(self.model.get_submodule(name)).values())} <= self._included.keys()

    @cached_property
    def _included(self) -> dict[int, int]:
        return {id(weight): weight.numel() for weight in self.weights.values()}

    @cached_property
    def _sizes(self) -> dict[str, int]:
        """The weights of each part, by its name."""
        held = {block.name: (block.name,) for block in self.blocks} | {p.reader: p.layers for p in self.feedforwards}
        if not held:
            raise Unsupported(
                f"This model has no {self.sought} that can go, outside those excluded. Try prune_method=channels."
            )
        return {
            name: sum(
                w.numel() for module in modules for w in prunable_weights(self.model.get_submodule(module)).values()
            )
            for name, modules in held.items()
        }

    def _parts(
        self, of_blocks: dict[str, float], of_neurons: Callable[[FeedForward, int], float], costs: dict[str, float]
    ) -> list[Part]:
        parts = [Part(name, self._sizes[name], costs[name], {1: error}) for name, error in of_blocks.items()]
        for part in self.feedforwards:
            unit, name = self.options.round_to, part.reader
            gone = (part.width - left for left in range((part.width - 1) // unit * unit, 0, -unit))
            parts.append(Part(name, self._sizes[name], costs[name], {n: of_neurons(part, n) for n in gone}, part.width))
        return parts

    def _plan(self, parts: list[Part]) -> dict[str, int]:
        total = sum(self._included.values())

        def share_of(plan: dict[str, int]) -> float:
            return sum(plan.get(part.name, 0) / part.units * part.weights for part in parts) / total

        if (most := share_of(plan_removal(parts, total))) < self.share - SHORTFALL:
            raise Unsupported(
                f"Removing every {self.sought} that can go takes {most:.0%} of this model's weights, "
                f"not {self.share:.0%}. Lower prune."
            )
        return plan_removal(parts, self.share * total)

    def _faintest_first(self, part: FeedForward) -> torch.Tensor:
        strength = matrix_of(self.model.get_submodule(part.reader)).norm(dim=0)
        for name in part.makers:
            strength = strength * matrix_of(self.model.get_submodule(name)).norm(dim=1)
        return strength.argsort(stable=True)

    def _remove(self, plan: dict[str, int], order_of: Callable[[FeedForward], torch.Tensor]) -> None:
        skipped = [block.name for block in self.blocks if block.name in plan]
        narrowed = [part for part in self.feedforwards if part.reader in plan]
        report = self.report
        report.removed = [(name, []) for name in skipped]
        report.removed += [(part.reader, order_of(part)[: plan[part.reader]].tolist()) for part in narrowed]
        self.repeat(report)
        if skipped:
            report.facts["pruning.removed_layers"] = ",".join(skipped)
        if narrowed:
            widths = (f"{part.reader}={part.width - plan[part.reader]}/{part.width}" for part in narrowed)
            report.facts["pruning.feedforward_widths"] = ",".join(widths)


class FeedForwardNeurons(Structures):
    """`prune_method=feedforward`."""

    skips, sought = False, "feed-forward neuron"


class Layers(Structures):
    """`prune_method=layers`."""

    narrows, sought = False, "repeated block"
