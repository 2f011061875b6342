"""Saying plainly what holds a sound measurement's speed back."""

from collections.abc import Sequence

from pipeline.core.results.result import StageResult
from pipeline.measure.audit import ThreeClocks
from pipeline.workload.runner import Runner

# The GPU waits for Python if launching takes more than this share of the time that CUDA events see.
LAUNCH_BOUND_SHARE = 0.9


def notes_on_launching(clocks: ThreeClocks, engine: Runner | None) -> list[str]:
    """Return a note if the GPU waits for Python, and a CUDA graph is still to be tried."""
    can_replay = engine is None or engine.launches_from_python
    if can_replay and clocks.event_ms is not None and clocks.naive_ms > LAUNCH_BOUND_SHARE * clocks.event_ms:
        return ["The GPU waits for Python to launch its kernels. Try a larger batch, or cuda_graph=true."]
    return []


def notes_on_zeros(stages: Sequence[StageResult], engine: Runner | None, kept_its_shapes: bool) -> list[str]:
    """Return a note on what zeroed weights did for the speed, if that needs explaining.

    `kept_its_shapes` is False if pruning removed weights from the model, and True if it only zeroed them.
    """
    verdicts = {stage.name: stage.step_speedup.verdict for stage in stages if stage.step_speedup}
    if engine and engine.skips_zeros:
        if "runtime" not in verdicts:  # The machine was too busy to tell.
            return []
        if verdicts.get("runtime") == "faster":
            return []
        found = "were slower than" if verdicts.get("runtime") == "slower" else "showed no speed-up over"
        return [f"Sparse kernels {found} dense ones on the same weights; prune_method=channels removes the work."]
    if verdicts.get("pruning", "unchanged") == "unchanged" or not kept_its_shapes:
        return []
    if verdicts["pruning"] == "faster":
        return [
            "Pruning measured faster, but dense kernels do the same work on zeros. Suspect denormal "
            "weights, a power-limited GPU or chance, and confirm with repeat=range(5)."
        ]
    return ["Pruning showed no speed-up: dense kernels do the same work on zeros."]
