"""The user's own samples on which an export is checked and timed. An export must also work without any."""

from contextlib import suppress
from typing import Any

from pipeline.core.errors import UserError
from pipeline.core.settings import Settings
from pipeline.data.dataset import Dataset
from pipeline.data.kinds import open_dataset
from pipeline.data.library_check import MOST_CHARACTERS
from pipeline.data.raw_samples import encoder_for
from pipeline.workload import Workload

# Light preprocessing is compared with the original on this many samples.
COMPARED_SAMPLES = 16


def user_dataset(workload: Workload, settings: Settings) -> Dataset | None:
    """Return the first of `data.eval` and `data.calibration` that can still be read, or None."""
    data = settings.data
    for key, text in (("data.eval", data.eval), ("data.calibration", data.calibration)):
        with suppress(UserError):
            if text:
                return open_dataset(key, text, workload, data, settings.project)
    return None


def user_items(workload: Workload, settings: Settings, most: int) -> list[Any]:
    """Return a seeded choice of the user's readable texts or files, as they would give them to an export."""
    dataset = user_dataset(workload, settings)
    if dataset is None:
        return []
    items = (dataset.item(index) for index in dataset.order(0)[:most] if dataset.sample(index) is not None)
    return [item for item in items if item is not None and not _is_very_long(item)]


def user_samples(workload: Workload, settings: Settings) -> list[Any]:
    """Return a few of the user's items as they are read: texts, open images or waveforms."""
    read = encoder_for("An image", workload, settings.data.transform, settings.project).read
    return list(map(read, user_items(workload, settings, COMPARED_SAMPLES)))


def _is_very_long(item: Any) -> bool:
    texts = item if isinstance(item, list | tuple) else [item]
    return any(isinstance(text, str) and len(text) > MOST_CHARACTERS for text in texts)
