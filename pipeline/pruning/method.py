"""What every pruning method offers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import torch

from pipeline.core.errors import UserError, did_you_mean
from pipeline.core.settings.sections import PruningOptions
from pipeline.models.layers import prunable_weights
from pipeline.workload.tensors import Inputs


@dataclass
class Report:
    """What pruning and recovery did, in a form that can be cached as JSON."""

    figures: dict[str, float] = field(default_factory=dict)
    facts: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # Each point is a step of fine-tuning and its loss.
    curve: list[tuple[int, float]] = field(default_factory=list)
    # Each entry names a layer and the channels or neurons that it lost. A skipped block lists none.
    removed: list[tuple[str, list[int]]] = field(default_factory=list)


@dataclass(eq=False)
class Method:
    """Prunes one model in place: at once with `finish`, or gradually by calling `zero` before `finish`."""

    model: torch.nn.Module
    share: float
    options: PruningOptions
    inputs: Inputs
    report: Report = field(default_factory=Report)
    # For each layer that has lost input channels, this lists the original channels that are left.
    kept_inputs: dict[str, list[int]] = field(default_factory=dict)
    # These are the second moments of each layer's input channels, if recovery has watched real inputs.
    input_moments: dict[torch.nn.Module, torch.Tensor] = field(default_factory=dict)

    @property
    def weights(self) -> dict[str, torch.Tensor]:
        """The weights that this method may prune, by name."""
        return included_weights(self.model, self.options.exclude)

    def zero(self, fraction: float) -> None:
        """Zero this fraction of what is to be removed, chosen by the weights as they are now."""
        raise NotImplementedError

    def finish(self) -> None:
        """Remove all that is to be removed. Unlike `zero`, this may change the model's shapes."""
        self.zero(1.0)

    def repeat(self, report: Report) -> None:
        """Give the model the shapes that an earlier `finish`, which wrote this report, gave an identical model."""

    def check(self) -> None:
        """Raise if the weights lack the pattern that the method promises."""


def included_weights(model: torch.nn.Module, exclude: Sequence[str]) -> dict[str, torch.Tensor]:
    """Return the prunable weights that no pattern excludes. Raises UserError if a pattern matches nothing."""
    weights = prunable_weights(model)
    for pattern in exclude:
        if not any(_matches(name, pattern) for name in weights):
            layers = [name.rpartition(".")[0] for name in weights]
            hint = did_you_mean(pattern, layers) or f" Its layers begin {', '.join(layers[:3])}."
            raise UserError(f"stage.pruning.exclude has {pattern}, which matches no layer of this model.{hint}")
    return {name: weight for name, weight in weights.items() if not any(_matches(name, pattern) for pattern in exclude)}


def _matches(name: str, pattern: str) -> bool:
    """Return whether the pattern names this weight, its layer, or any module that holds the layer."""
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")
