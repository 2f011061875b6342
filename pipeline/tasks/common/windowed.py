"""Putting long texts through a workload in windows, just as an export does."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from numpy.typing import NDArray

from pipeline.core.raw.windows import Window, WindowProcessor
from pipeline.data.dataset import Dataset
from pipeline.tasks.common.predictions import Predictor
from pipeline.tasks.common.task import Task
from pipeline.tasks.output_match import OutputMatch
from pipeline.workload import Workload
from pipeline.workload.tensors import arrays_by_name


class Windowed(Task):
    """A task whose model answers about each token. A subclass reduces the answered windows of one sample."""

    @classmethod
    def for_dataset(cls, dataset: Dataset, model: Workload) -> type[Task]:
        # Tokens that the user's own code has made do not tell where the words lie.
        return cls if dataset.gives_raw_samples else OutputMatch

    @abstractmethod
    def _answer_of(self, windows: Sequence[Window], sample: Any, target: Any) -> NDArray[Any]:
        """Return all that scoring needs of the answer to a sample, which has this label or None."""

    def answers_in(self, outputs: Any, samples: int) -> Iterable[Any]:
        """Return each window's rows of the outputs, by name."""
        arrays = arrays_by_name(outputs)
        return [{name: array[row] for name, array in arrays.items()} for row in range(samples)]

    def _compute_answers(self, dataset: Dataset, workload: Workload) -> Iterator[tuple[int, NDArray[Any]]]:
        processor = workload.source.processor
        assert isinstance(processor, WindowProcessor)
        is_alone = workload.source.probe.padding_matters
        size = 1 if is_alone else workload.batch_size
        predict = Predictor(workload, size=1 if is_alone else None)

        def run(windows: list[Window]) -> list[Any]:
            return list(self.answers_in(predict(dataset.collate(windows)), len(windows)))

        readable = (pair for pair in enumerate(dataset.load(range(len(dataset)))) if pair[1] is not None)
        while samples := dict(islice(readable, size)):
            answered = processor.answered(list(samples.values()), run, size, dataset.length)
            for (index, sample), windows in zip(samples.items(), answered, strict=True):
                yield index, self._answer_of(windows, sample, dataset.target(index))
