"""Removes channels from the weights, and re-indexes the layers on either side of them."""

import copy
from collections.abc import Iterator
from functools import cached_property

import torch
from torch import nn

from pipeline.core import progress
from pipeline.core.errors import Unsupported, one_line
from pipeline.models.layers import prunable_weights
from pipeline.pruning.method import Method, Report
from pipeline.pruning.methods.channel_choice import is_plain, least_important, reads
from pipeline.pruning.methods.channel_groups import ChannelGraph, Group
from pipeline.pruning.methods.channel_plan import search
from pipeline.pruning.proof import SHORTFALL
from pipeline.workload.tensors import bind_module, tensors_in


class Channels(Method):
    """The method `prune_method=channels`, which makes layers narrower."""

    def zero(self, fraction: float) -> None:
        """Cut the channels off from the layers that read them, which keeps every shape."""
        for group, count in self._plan:
            chosen = least_important(group, self.input_moments, int(fraction * count))
            for member in filter(reads, group.members):
                positions = member.positions[torch.isin(member.channels, chosen)]
                member.layer.weight.data.index_fill_(member.axis, positions.to(member.layer.weight.device), 0)

    def finish(self) -> None:
        before = _weight_count(self.model)
        included = sum(weight.numel() for weight in self.weights.values())
        self.report.removed = [
            (group.root, least_important(group, self.input_moments, count).tolist()) for group, count in self._plan
        ]
        self.repeat(self.report)
        reached = (before - _weight_count(self.model)) / included
        if reached < self.share - SHORTFALL:
            raise Unsupported(
                f"Removing channels takes at most {reached:.0%} of this model's weights, not {self.share:.0%}. "
                "Lower prune or stage.pruning.round_to."
            )
        ratio = self.report.figures["pruning.channel_ratio"]
        self.report.notes.append(f"Removing {ratio:.0%} of the channels took {reached:.1%} of the weights.")

    def repeat(self, report: Report) -> None:
        for root, channels in report.removed:
            widths = {name: layer.weight.shape[1] for name, layer in self.model.named_modules() if is_plain(layer)}
            for member in self._graph.remove(root, channels):
                if member.is_input and member.name in widths:
                    gone = set(member.positions.tolist())
                    kept = self.kept_inputs.get(member.name, range(widths[member.name]))
                    self.kept_inputs[member.name] = [old for now, old in enumerate(kept) if now not in gone]

    @cached_property
    def _graph(self) -> ChannelGraph:
        try:
            return ChannelGraph(self.model, self.inputs)
        except Exception as error:
            raise Unsupported(f"Torch-Pruning cannot trace this model ({one_line(error)}).") from error

    @cached_property
    def _plan(self) -> list[tuple[Group, int]]:
        """The groups that lose channels, each with the number that it loses."""
        included = {id(weight) for weight in self.weights.values()}
        target = self.share * sum(weight.numel() for weight in self.weights.values())
        try:
            groups = [group for group in self._graph.groups() if _has_only_weights(group, included)]
        except (IndexError, KeyError, RuntimeError, TypeError, AttributeError) as error:
            raise Unsupported(f"Torch-Pruning cannot follow this model's channels ({one_line(error)}).") from error
        counts, ratio = search(groups, target, self.options.round_to)
        if fault := self._removal_fault(groups, counts):
            # Code that fixes a width (a reshape, a split) breaks. Find the groups that it does not concern.
            groups = [
                group
                for group in self._with_progress(groups)
                if not self._removal_fault([group], search([group], 1, self.options.round_to)[0])
            ]
            counts, ratio = search(groups, target, self.options.round_to)
            if not counts or self._removal_fault(groups, counts):
                raise Unsupported(f"This model does not run once channels are removed ({fault}).")
        if not counts:
            raise Unsupported("This model has no channels that can be removed, outside those excluded.")
        self.report.figures["pruning.channel_ratio"] = ratio
        return [(group, counts[group.root]) for group in groups if group.root in counts]

    @staticmethod
    def _with_progress(groups: list[Group]) -> Iterator[Group]:
        """Yield the groups, and report the progress through them."""
        for done, group in enumerate(groups):
            progress.report("finding removable channels", done, len(groups))
            yield group

    def _removal_fault(self, groups: list[Group], counts: dict[str, int]) -> str | None:
        """Return what goes wrong when a copy of the model loses these channels, or None if nothing does."""
        narrowed = copy.deepcopy(self.model)
        try:
            graph = ChannelGraph(narrowed, self.inputs)
            for group in groups:
                if group.root in counts:
                    graph.remove(group.root, least_important(group, self.input_moments, counts[group.root]).tolist())
            if self._output_shapes(narrowed) != self._output_shapes(self.model):
                return "its output changes shape"
            return None
        except Exception as error:
            return one_line(error)

    def _output_shapes(self, model: nn.Module) -> list[torch.Size]:
        return [tensor.shape for tensor in tensors_in(bind_module(model, self.inputs)())]


def _has_only_weights(group: Group, weight_ids: set[int]) -> bool:
    """Return whether every prunable weight of the group's layers has one of these ids."""
    for member in group.members:
        if any(id(weight) not in weight_ids for weight in prunable_weights(member.layer).values()):
            return False
    return True


def _weight_count(model: nn.Module) -> int:
    return sum(weight.numel() for weight in prunable_weights(model).values())
