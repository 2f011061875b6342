"""How far a workload's answers are from the original's, on calibration samples that it was not fitted to."""

from collections.abc import Callable

import numpy as np

from pipeline.core.results.result import Measurement
from pipeline.core.stats.location import mean_error
from pipeline.data.calibration import Calibration
from pipeline.data.dataset import Dataset
from pipeline.tasks.common.task import Task
from pipeline.workload import Workload

# The samples are scored in portions that end at these counts, and then the rest.
PORTIONS = (32, 128)


def holdout_loss(
    task_on: Callable[[Dataset], Task], calibration: Calibration, final: Workload, reference: Workload, most: float
) -> Measurement:
    """Return the loss on the held-out samples, in points of the task's metric that needs no labels.

    Scoring stops early once the loss is surely more than `most`.
    """
    count = len(calibration.held_out)
    ends = [end for end in PORTIONS if end < count]
    ends.append(count)
    lost = np.zeros(0)
    for start, end in zip([0, *ends], ends, strict=False):
        ((metric, scores),) = task_on(calibration.unseen(start, end)).score(final, reference).items()
        assert isinstance(scores, np.ndarray)
        lost = np.append(lost, 100 * (1 - scores))
        mean = float(lost.mean())
        error = mean_error(lost) if len(lost) > 1 else 100.0
        if mean - error > most:
            break
    figures = {"loss": mean, "loss_low": max(mean - error, 0), "loss_high": mean + error, "samples": len(lost)}
    return Measurement(
        figures={f"holdout.{name}": value for name, value in figures.items()}, facts={"holdout.metric": metric.name}
    )
