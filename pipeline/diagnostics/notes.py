"""Saying plainly what zeros did, and did not do, for speed."""

from collections.abc import Sequence

from pipeline.engine import Engine
from pipeline.results.result import StageResult


def notes_on_zeros(stages: Sequence[StageResult], engine: Engine | None, kept_its_shapes: bool) -> list[str]:
    """`kept_its_shapes` is False if pruning removed weights from the model, where others only zero them."""
    verdicts = {stage.name: stage.step_speedup.verdict for stage in stages if stage.step_speedup}
    if engine and engine.skips_zeros:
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
