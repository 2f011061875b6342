"""Recovery by learning from the dense model: prune by degrees and refit, then distil."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from pipeline.core import progress
from pipeline.core.cache import Cache
from pipeline.core.errors import UserError
from pipeline.core.settings.sections import FinetuneOptions
from pipeline.data.calibration import Calibration
from pipeline.models.layers import prunable_weights
from pipeline.models.recurrent import differentiable
from pipeline.pruning.method import Method
from pipeline.pruning.methods.quick_calls import quick_call
from pipeline.pruning.methods.structures import Structures
from pipeline.pruning.recovery.distillation import distil
from pipeline.pruning.recovery.reconstruction import collect_moments
from pipeline.workload.tensors import Inputs, bind_module

# Watching the dense model stops at this share of the time budget, finished or not.
WATCHING_ENDS = 0.15
# After this share of the time budget, only the last pruning step is followed by refitting.
REFITTING_ENDS = 0.4
# A refit between pruning steps takes few conjugate-gradient iterations, since the next step changes the weights again.
ITERATIONS_PER_STEP = 6
# The refit after the last pruning step takes more, since its weights are kept.
ITERATIONS_AT_THE_END = 20
# The stored loss curve is thinned to at most this many points.
MAX_CURVE_POINTS = 500
# The outputs' error has this weight against the layers' errors, which have many values a sample and overfit far less.
OUTPUT_WEIGHT = 0.1
# Structures were chosen for what the outputs need, so the layers cannot match and need not.
STRUCTURES_OUTPUT_WEIGHT = 1.0
# A model that lost structures starts so near the original, once refitted, that the usual rate would only shake it.
STRUCTURES_RATE_SHARE = 0.25


@dataclass
class Budget:
    """The budget for training, which ends when either the steps or the time run out."""

    start: float
    end: float
    max_steps: int | None
    steps: int = 0

    def spent(self) -> float:
        """Return the share of the budget that is used, which is 1 or more once it is over."""
        by_time = (time.monotonic() - self.start) / max(self.end - self.start, 1e-9)
        if self.max_steps is None:
            return by_time
        # With time to spare the steps alone set the pace, so that the result can be repeated.
        by_steps = self.steps / self.max_steps
        return max(by_steps, by_time) if by_time > 0.5 else by_steps

    def ration(self, batches: Iterator[Inputs]) -> Iterator[Inputs]:
        """Yield batches until the budget is spent, and count each as a step."""
        while (spent := self.spent()) < 1:
            progress.report("fine-tuning", spent, 1)
            self.steps += 1
            yield next(batches)


def refit(
    method: Method, original: nn.Module, calibration: Calibration, options: FinetuneOptions, cache: Cache
) -> None:
    """Prune `method.model` in place, and refit what is left by least squares."""
    if not isinstance(method, Structures):
        _prune_by_degrees(method, calibration, options, time.monotonic())
    elif options.reconstruct:
        method.fit(original, calibration, cache, options.max_seconds)
    else:
        method.finish()


def finetune(
    method: Method,
    teacher: nn.Module,
    calibration: Calibration,
    options: FinetuneOptions,
    cache: Cache,
    train: Callable[..., Any] | None,
) -> None:
    """Prune `method.model` in place and train it towards the dense teacher, by `train` if that is given."""
    start = time.monotonic()
    student = method.model
    refit(method, teacher, calibration, options, cache)

    budget = Budget(time.monotonic(), start + options.max_seconds, options.max_steps)
    is_structures = isinstance(method, Structures)
    train = train or partial(
        distil,
        augment=calibration.dataset.augment(student),
        kept_inputs=method.kept_inputs,
        learning_rate=options.learning_rate * (STRUCTURES_RATE_SHARE if is_structures else 1),
        spent=budget.spent,
        bind=quick_call if is_structures else bind_module,
        output_weight=STRUCTURES_OUTPUT_WEIGHT if is_structures else OUTPUT_WEIGHT,
    )
    with _trainable_with_zeros_held(student):
        returned = train(student, teacher, budget.ration(calibration.forever(options.batch_size)))
        losses = [float(loss) for loss in returned] if isinstance(returned, Iterator | list) else []
    if not all(map(math.isfinite, losses)):
        raise UserError("Fine-tuning diverged. Lower stage.pruning.finetune.learning_rate.")
    stride = len(losses) // MAX_CURVE_POINTS + 1
    method.report.curve = list(enumerate(losses, start=1))[::stride]
    method.report.figures["recovery.steps"] = budget.steps
    if not budget.steps:
        method.report.notes.append("Fine-tuning had no time for a step; raise stage.pruning.finetune.max_seconds.")


def _prune_by_degrees(method: Method, calibration: Calibration, options: FinetuneOptions, start: float) -> None:
    """Prune in several steps. If `options.reconstruct` is set, refit the layers after each while time allows."""
    fits = []
    if options.reconstruct:
        fits = collect_moments(
            method.model, method.weights.values(), calibration, start + WATCHING_ENDS * options.max_seconds
        )
    method.input_moments = {fit.layer: fit.channel_moments for fit in fits}
    for step in range(1, options.pruning_steps + 1):
        progress.report("pruning and refitting", step - 1, options.pruning_steps)
        # Most weights are removed early, while much is redundant.
        method.zero(1 - (1 - step / options.pruning_steps) ** 2)
        is_last = step == options.pruning_steps
        for fit in fits:
            if is_last or time.monotonic() < start + REFITTING_ENDS * options.max_seconds:
                fit.refit(ITERATIONS_AT_THE_END if is_last else ITERATIONS_PER_STEP)
            if time.monotonic() > start + options.max_seconds:
                break
    method.finish()


@contextmanager
def _trainable_with_zeros_held(model: nn.Module) -> Iterator[None]:
    """Make the model trainable until the context ends, and restore its zeros after each optimiser step."""
    zeros = [(weight, weight == 0) for weight in prunable_weights(model).values()]
    zeros = [(weight, mask) for weight, mask in zeros if mask.any()]

    def hold(*_: Any) -> None:
        for weight, mask in zeros:
            weight.data.masked_fill_(mask, 0)

    for parameter in model.parameters():
        parameter.requires_grad_(parameter.is_floating_point())
    # Momentum and weight decay move even a weight with no gradient, so this follows any optimiser, the user's too.
    hook = register_optimizer_step_post_hook(hold)
    try:
        with torch.enable_grad(), differentiable(model):
            yield
    finally:
        hook.remove()
        hold()
        model.zero_grad()
        model.eval().requires_grad_(False)
