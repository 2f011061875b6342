"""The task of writing down speech, for Whisper and for models that were trained with CTC."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.core.cache import Cache
from pipeline.core.errors import UserError, import_extra
from pipeline.core.results.interval import Interval
from pipeline.core.results.metrics import Metric
from pipeline.core.results.result import Finding, Measurement
from pipeline.core.stats.proportions import error_rate_change
from pipeline.data.dataset import Dataset
from pipeline.tasks.common.closeness import closeness_metric
from pipeline.tasks.common.evaluation import Scores, value_of
from pipeline.tasks.common.task import Fit, Task
from pipeline.tasks.common.written_answers import writer_of, written_answers
from pipeline.workload import Workload
from pipeline.workload.model_info import Architecture, TaskTraits
from pipeline.workload.tensors import tensors_in

WER = Metric("wer", "WER", "%", "lower", is_headline=True, digits=2)
AGREEMENT = closeness_metric("word_agreement", "word agreement")
# A model that gets this share of the words wrong has understood next to nothing.
CHANCE_ERROR_RATE = 0.9
# These make a fifth of any English text, and next to nothing of a text in another language.
_COMMON_ENGLISH = frozenset(["the", "and", "of", "to", "that", "it", "you", "with", "this", "for", "not", "have"])
ENGLISH_SHARE = 0.06
WHISPER = "WhisperForConditionalGeneration"


class Transcription(Task):
    """Counts word errors against the transcripts, if there are any, and against what the unoptimised model wrote."""

    traits = TaskTraits(
        label_columns=("transcription", "transcript", "text", "sentence", "normalized_text", "label"),
        answers_each_position=True,
        writes_text=True,
    )
    metrics = (WER, AGREEMENT)

    def __init__(self, dataset: Dataset, model: Workload, cache: Cache, fit: Fit | None = None) -> None:
        processor = model.source.processor
        if not processor or not processor.decoder:
            raise UserError(
                "task=transcription needs Whisper or a CTC model, with its tokenizer. Give one as model=hf/NAME, "
                "or score this one with data.evaluate."
            )
        super().__init__(dataset, model, cache, fit)
        self._processor = processor
        self._jiwer = import_extra("jiwer", "hf")
        self._is_labelled = np.fromiter((dataset.label(index) is not None for index in range(len(dataset))), bool)

    @classmethod
    def recognises(cls, architecture: Architecture) -> bool:
        return architecture.name.endswith("ForCTC") or architecture.name == WHISPER

    @classmethod
    def traits_for(cls, architecture: Architecture | None) -> TaskTraits:
        return replace(cls.traits, generates=architecture is not None and architecture.name == WHISPER)

    @classmethod
    def check_architecture(cls, architecture: Architecture) -> None:
        if not cls.recognises(architecture):
            raise UserError(
                f"task=transcription does not suit a {architecture.name}. Drop task, or give Whisper or a CTC model."
            )

    @classmethod
    def screening_task(cls) -> type[Task]:
        return cls

    @staticmethod
    def decode(row: Any, sample: Any, processor: Any) -> str:
        """Return the text that the likeliest token of each frame spells."""
        return str(processor.decoder.decode(row.argmax(axis=-1).tolist()))

    def score(self, workload: Workload, reference: Workload) -> dict[Metric, Scores]:
        """Return each sample's errors over the mean count of words, so that the mean is all errors over all words.

        Agreement is one minus that rate.
        """
        scores: dict[Metric, Scores] = {}
        metrics = (WER, AGREEMENT) if self._is_labelled.any() else (AGREEMENT,)
        for metric in metrics:
            errors, words = self._errors(metric, workload, reference)
            rates = errors * len(words) / max(words.sum(), 1)
            scores[metric] = rates if metric is WER else 1 - rates
        return scores

    def change(self, metric: Metric, final: Workload, reference: Workload) -> Interval:
        before, words = self._errors(metric, reference, reference)
        after, _ = self._errors(metric, final, reference)
        increase = error_rate_change(before, after, words)
        return increase if metric is WER else increase.times(-1)

    def remarks(self, final: Workload, reference: Workload) -> Measurement:
        readable = self._readable(reference)
        usable = readable & self._is_labelled if self._is_labelled.any() else readable
        about = self._on_samples(final, readable, usable, "transcript")
        if self._is_labelled.any() and value_of(WER, self.score(reference, reference)[WER]) > 100 * CHANCE_ERROR_RATE:
            message = (
                "Even the unoptimised model gets nearly every word wrong; check the transcripts and their language."
            )
            return about.plus(Measurement(findings=[Finding("chance_accuracy", message, is_about_original=True)]))
        return about

    def answers_in(self, outputs: Any, samples: int) -> Iterable[NDArray[Any]]:
        return (np.array(self.decode(row, None, self._processor)) for row in tensors_in(outputs)[0].numpy())

    def _compute_answers(self, dataset: Dataset, workload: Workload) -> Iterator[tuple[int, NDArray[Any]]]:
        if not workload.new_tokens:
            yield from super()._compute_answers(dataset, workload)
            return
        writer = writer_of(workload)
        for index, pieces in written_answers(dataset, workload):
            yield index, np.array("".join(map(writer.text_of, pieces)))

    def _normaliser(self, reference: Workload) -> Callable[[str], str]:
        """Return what makes two spellings of the same words equal. Whisper has its own rules for English."""
        if not reference.new_tokens:
            return _plain
        from transformers.models.whisper import english_normalizer

        texts = [self.dataset.label(index) or str(text) for index, text in self.answers_of(reference)]
        if _is_english(" ".join(texts)):
            spellings = getattr(self._processor.decoder, "english_spelling_normalizer", None)
            return english_normalizer.EnglishTextNormalizer(spellings or {})
        return english_normalizer.BasicTextNormalizer()

    def _errors(self, metric: Metric, workload: Workload, reference: Workload) -> tuple[NDArray[Any], ...]:
        """Return, for each sample, how many words were wrong, left out or added, and how many there should be."""
        counts = []
        normalised = self._normaliser(reference)
        has_labels = self._is_labelled.any()
        for (index, got), (_, before) in zip(self.answers_of(workload), self.answers_of(reference), strict=True):
            if self._is_labelled[index] or not has_labels:
                truth = normalised(str(self.dataset.label(index) if metric is WER else before))
                found = self._jiwer.process_words(truth, normalised(str(got)))
                counts.append((found.substitutions + found.deletions + found.insertions, len(truth.split())))
        if not counts:
            raise UserError(f"None of the clips in {self.dataset.name} that have a transcript can be read. Check them.")
        errors, words = np.array(counts, dtype=float).T
        return errors, words


def _is_english(text: str) -> bool:
    """Return whether the text has about as many of the commonest English words as English does."""
    words = _plain(text).split()
    return sum(word in _COMMON_ENGLISH for word in words) > ENGLISH_SHARE * len(words)


def _plain(text: str) -> str:
    """Return the text without letter case and punctuation, which a CTC model does not write. Apostrophes stay."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    spaced = "".join(" " if unicodedata.category(char).startswith("P") and char != "'" else char for char in text)
    return " ".join(spaced.split())
