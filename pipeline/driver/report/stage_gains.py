"""What each stage of a job gained, under the name of what it really changed."""

from collections.abc import Sequence

from pipeline.core.results.interval import Interval
from pipeline.core.results.result import Result, StageResult
from pipeline.core.settings.keys import Affects
from pipeline.core.settings.schema import PLACING_STAGES
from pipeline.core.settings.values import not_affecting, written_values


def stages_with_work(result: Result) -> list[StageResult]:
    """Return the job's stages, without `gpu_move` if there was no GPU to move to."""
    return [stage for stage in result.stages if stage.name != "gpu_move" or result.final.device != "cpu"]


def placing_gains(result: Result) -> list[tuple[str, Interval]]:
    """Return what the device and the batch gained for each sample. A job's speed-up leaves these out."""
    return [(name, gain) for name, gain in _gains(result) if name in PLACING_STAGES]


def optimising_gains(result: Result, others: Sequence[Result] = ()) -> list[tuple[str, Interval]]:
    """Return the gains that multiply to the job's speed-up.

    One stage changes the runtime and the precision together. Its gain is split between the two if one of the `others`
    ran the same model in that runtime at its usual precision.
    """
    gains = []
    for name, gain in _gains(result):
        if name in PLACING_STAGES:
            continue
        if name != "runtime" or result.settings["precision"] == "default":
            gains.append((name, gain))
        elif result.settings["runtime"] == "eager":
            gains.append(("precision", gain))
        elif alone := _gain_of_the_runtime_alone(result, others):
            rest = Interval(gain.estimate / alone.estimate, gain.low / alone.high, gain.high / alone.low)
            gains += [("runtime", alone), ("precision", rest)]
        else:
            gains.append(("runtime and precision", gain))
    return gains


def _gains(result: Result) -> list[tuple[str, Interval]]:
    """Return the name and speed-up of each stage that changed anything, or none if the machine was too busy."""
    stages = [] if result.was_too_busy else result.stages
    return [
        (stage.name, stage.step_speedup)
        for stage in stages
        if stage.step_speedup and stage.step_speedup.verdict != "unchanged"
    ]


def _gain_of_the_runtime_alone(result: Result, others: Sequence[Result]) -> Interval | None:
    def setting_of(job: Result) -> tuple[object, ...]:
        values = not_affecting(written_values(job.settings), Affects.CONVERSION, Affects.MEASURING, Affects.NOTHING)
        return (
            values,
            job.settings["runtime"],
            job.settings["streams"],
            job.hardware.get("cpu"),
            job.hardware.get("gpu"),
        )

    for other in others:
        is_alike = all(other.settings[key] == result.settings[key] for key in ("runtime", "batch_size", "prune"))
        if is_alike and other.settings["precision"] == "default" and setting_of(other) == setting_of(result):
            return dict(_gains(other)).get("runtime")
    return None
