"""Saying plainly what zeros did, and did not do, for speed."""

from pipeline.results.result import Measurement
from pipeline.settings import Settings


def notes_on(measurement: Measurement, settings: Settings) -> list[str]:
    verdicts = {stage.name: stage.step_speedup.verdict for stage in measurement.stages if stage.step_speedup}
    if settings.runtime == "sparse":
        if verdicts["runtime"] == "faster":
            return []
        found = "were slower than" if verdicts["runtime"] == "slower" else "showed no speed-up over"
        return [f"Sparse kernels {found} dense ones on the same weights; prune_method=channels removes the work."]
    if verdicts.get("pruning", "unchanged") == "unchanged" or settings.prune_method == "channels":
        return []
    if verdicts["pruning"] == "faster":
        return [
            "Pruning measured faster, but dense kernels do the same work on zeros. Suspect denormal "
            "weights, a power-limited GPU or chance, and confirm with repeat=range(5)."
        ]
    return ["Pruning showed no speed-up: dense kernels do the same work on zeros."]
