"""What every task offers: which models it is for, what it keeps of their answers, and how it scores those."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from pipeline.core import progress
from pipeline.core.cache import Cache, digest
from pipeline.core.identity import Identity
from pipeline.core.raw.windows import WindowProcessor
from pipeline.core.results.result import Finding, Measurement
from pipeline.core.results.scores import LEFT_OUT_AS_SEEN
from pipeline.data.calibration import Calibration
from pipeline.data.dataset import SORTED_BATCHES, Dataset
from pipeline.models.identity import seeded
from pipeline.tasks.common.evaluation import Evaluation
from pipeline.tasks.common.predictions import Predictor, answers_key, scoring_batch_size
from pipeline.workload import Workload
from pipeline.workload.model_info import Architecture, DataGlimpse, TaskTraits

_PADDING = (
    "Padding changes this model's answers, so its samples were scored one at a time. "
    "In padded batches, as they were timed, it may score less."
)


@dataclass(frozen=True)
class Fit:
    """The samples that a job may learn from, and whether its model has done so."""

    calibration: Calibration
    has_happened: bool


class Task(Evaluation):
    """What a model is for. An instance scores workloads on one dataset. Making it checks the data.

    A subclass sets `traits` and `metrics`, and writes `answers_in` and `score`. A workload's answers are kept on disk,
    so memory does not grow with the data. Samples that the job's model was fitted to are not scored.
    """

    traits: ClassVar[TaskTraits] = TaskTraits()
    # Of the built-in tasks that recognise a model, `task=auto` takes the one with the highest precedence.
    precedence: ClassVar[int] = 0

    def __init__(self, dataset: Dataset, model: Workload, cache: Cache, fit: Fit | None = None) -> None:
        self.dataset = dataset
        self._cache = cache
        self._fit = fit
        self._identity = dataset.identity("data.eval")
        self._one_by_one = model.source.probe.padding_matters or self.traits.answers_each_position
        self._files: dict[tuple[Dataset, Workload], Path] = {}

    @classmethod
    def recognises(cls, architecture: Architecture) -> bool:
        """Return whether `task=auto` means this task for such a model. Only the built-in tasks are asked."""
        return False

    @classmethod
    def recognises_outputs(cls, outputs: Any, data: Callable[[], DataGlimpse]) -> bool:
        """Return whether `task=auto` means this task for a model that has no config, by its outputs for one sample."""
        return False

    @classmethod
    def traits_for(cls, architecture: Architecture | None) -> TaskTraits:
        """Return the traits for such a model, in a task that serves several kinds."""
        return cls.traits

    @classmethod
    def for_dataset(cls, dataset: Dataset, model: Workload) -> "type[Task]":
        """Return this task, or another that takes its place where these data leave it nothing to score."""
        return cls

    @classmethod
    def decoding_of(cls, model: Workload) -> dict[str, Any]:
        """Return the further arguments of `decode` that the model itself gives, such as the names of its classes."""
        return {}

    @classmethod
    def check_architecture(cls, architecture: Architecture) -> None:
        """Raise UserError if such a model cannot do this task, although the user has asked for it."""

    @classmethod
    def screening_task(cls) -> "type[Task] | None":
        """Return the task by which a search compares a model with the original on samples without labels.

        It must give one score for each sample, with 1 for the same answer. None compares the outputs as they are.
        """
        return None

    @staticmethod
    def decode(row: Any, sample: Any, processor: Any) -> Any:
        """Return what an export's `load(raw=True)` answers for a sample, from its row of the model's output.

        The source of a subclass's method is copied into the export, so it must import what it needs by itself.
        """
        return row

    @abstractmethod
    def answers_in(self, outputs: Any, samples: int) -> Iterable[NDArray[Any]]:
        """Return, from the outputs for a batch of so many samples, an array for each with all that scoring needs."""

    @property
    def key(self) -> list[object]:
        count = len(self.dataset) if self.traits.label_columns else 0
        return [*self.dataset.key, digest([self.dataset.label(index) for index in range(count)])]

    @property
    def has_labels(self) -> bool:
        """Whether the data have labels that this task scores by."""
        return self.dataset.class_count() is not None

    def remarks(self, final: Workload, reference: Workload) -> Measurement:
        readable = self._readable(reference)
        return self._on_samples(final, readable, readable)

    def identity(self, reference: Workload) -> Identity:
        return self._identity

    def minds_length(self, reference: Workload) -> bool:
        cut_at_length = self.dataset.at_length(reference.length).cut_count()
        cut_at_limit = self.dataset.at_length(None).cut_count()
        is_at_limit = reference.length == reference.source.longest_input
        cuts_more = cut_at_length > cut_at_limit or (cut_at_limit > 0 and not is_at_limit)
        return cuts_more or reference.source.probe.padding_matters

    def has_unseen_samples(self, reference: Workload) -> bool:
        return not self._left_out or bool(self._readable(reference).any())

    @cached_property
    def _in_calibration(self) -> frozenset[int]:
        """The indices of the samples that a fit may learn from too."""
        learnt = self._fit.calibration.learnt_digests() if self._fit else None
        if not learnt:
            return frozenset()
        return frozenset(index for index, digest in enumerate(self.dataset.sample_digests()) if digest in learnt)

    @property
    def _left_out(self) -> frozenset[int]:
        """The indices of the samples that are not scored, because the model was fitted to them."""
        return self._in_calibration if self._fit and self._fit.has_happened else frozenset()

    def _kind_of_answers(self) -> object:
        """Return all that `answers_in` depends on, for the cache key."""
        return type(self).__module__, type(self).__qualname__

    def answers_of(self, workload: Workload) -> Iterator[tuple[int, NDArray[Any]]]:
        """Yield the index and the reduced answer of each sample that can be read and is not left out."""
        return (pair for pair in self._answers_on(self.dataset, workload) if pair[0] not in self._left_out)

    def _answers_on(self, dataset: Dataset, workload: Workload) -> Iterator[tuple[int, NDArray[Any]]]:
        """Yield the index and the reduced answer of each readable sample. They are computed once, into the cache."""

        def fill(entry: Path) -> None:
            with seeded(0), (entry / "answers").open("wb") as file:
                for index, answer in self._compute_answers(dataset.at_length(workload.length), workload):
                    np.save(file, index)
                    np.save(file, answer)
                    progress.report("evaluating", index + 1, len(dataset))

        if (dataset, workload) not in self._files:
            key = (answers_key(workload), dataset.key, self._kind_of_answers())
            entry = self._cache.of(workload.source.identity | self._identity).entry("predictions", key, fill)
            self._files[dataset, workload] = entry / "answers"
        with self._files[dataset, workload].open("rb") as file:
            while file.peek(1):
                index = int(np.load(file))
                yield index, np.load(file)

    def _compute_answers(self, dataset: Dataset, workload: Workload) -> Iterator[tuple[int, NDArray[Any]]]:
        """Put the dataset through the workload, and yield the index and the reduced answer of each readable sample."""
        size = 1 if self._one_by_one else scoring_batch_size(workload)
        predict = Predictor(workload, size=size)
        # Batches that are larger than the timed ones are only there to save time, which padding would lose again.
        is_sorted = size > workload.batch_size
        batches = dataset.batches_of_like_length(size) if is_sorted else dataset.batches(size)
        while pool := list(islice(batches, SORTED_BATCHES if is_sorted else 1)):
            answers: dict[int, NDArray[Any]] = {}
            for batch in pool:
                answers |= zip(batch.indices, self.answers_in(predict(batch.inputs), len(batch.indices)), strict=True)
            yield from ((index, answers[index]) for index in sorted(answers))

    def _readable(self, reference: Workload) -> NDArray[np.bool_]:
        """Return a mask of the samples that can be read and are not left out."""
        readable = np.zeros(len(self.dataset), dtype=bool)
        readable[[index for index, _ in self.answers_of(reference)]] = True
        return readable

    def _on_samples(
        self, final: Workload, readable: NDArray[np.bool_], usable: NDArray[np.bool_], lack: str = ""
    ) -> Measurement:
        """Return how many samples were scored, skipped and cut, with notes on them.

        `lack` names what the samples that are readable but not usable are missing, such as a class.
        """
        figures = {"eval_images": float(usable.sum()), "eval_skipped": float((~usable).sum())}
        unreadable = ~readable
        if self._left_out:
            figures[LEFT_OUT_AS_SEEN] = len(self._left_out)
            unreadable[list(self._left_out)] = False
        notes = []
        skipped_by_reason = {"cannot be read": unreadable, f"have no {lack}": readable & ~usable}
        for reason, skipped in skipped_by_reason.items():
            if skipped.any():
                example = self.dataset.sample_name(int(skipped.argmax()))
                notes.append(f"Skipped {skipped.sum()} of the samples in data.eval that {reason}, such as {example}.")
        if final.new_tokens:
            figures["eval_cut"] = 0  # A long prompt is refused, and a long clip is answered in pieces.
        elif final.length_axes or (final.source.processor and final.source.processor.limit):
            cut = self.dataset.at_length(final.length).cut_count()
            has_windows = isinstance(final.source.processor, WindowProcessor)
            figures["eval_cut"] = 0 if has_windows else cut
            if cut and has_windows:
                notes.append(f"{cut:,} of the samples in data.eval took several windows, and the times are for one.")
            elif cut:
                where = f"length={final.length}" if final.length else "the model's limit"
                notes.append(f"{cut:,} of the samples in data.eval were cut at {where}.")
        if final.lengths_vary and final.source.probe.padding_matters and final.batch_size > 1:
            notes.append(_PADDING)
        return Measurement(figures=figures, notes=[*notes, *self.dataset.notes], findings=[*self._overlap_findings()])

    def _overlap_findings(self) -> Sequence[Finding]:
        """Return a finding if some of the samples are in `data.calibration` too."""
        if not self._in_calibration:
            return []
        message = (
            f"{len(self._in_calibration):,} of the samples in data.eval are in data.calibration too. "
            "A model that is fitted to them is scored without them; keep the two apart."
        )
        return [Finding("data_overlap", message)]
