"""The task of answering prompts, for causal language models and text-to-text models."""

import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.core import progress
from pipeline.core.cache import Cache
from pipeline.core.errors import UserError, import_extra
from pipeline.core.results.interval import Interval
from pipeline.core.results.metrics import Metric
from pipeline.core.results.result import Measurement
from pipeline.core.stats.bootstrap import Aggregate
from pipeline.core.stats.location import mean_error
from pipeline.data.dataset import Dataset
from pipeline.data.forms.prompts import Prompts
from pipeline.tasks.common.divergence import divergence
from pipeline.tasks.common.evaluation import Scores
from pipeline.tasks.common.predictions import answers_key
from pipeline.tasks.common.task import Fit, Task
from pipeline.tasks.common.written_answers import writer_of, written_answers
from pipeline.workload import Workload
from pipeline.workload.model_info import Architecture, TaskTraits

PERPLEXITY_RISE = Metric(
    "perplexity_rise", "perplexity rise", "%", "lower", is_headline=True, is_relative=True, digits=2
)
TOKEN_AGREEMENT = Metric("token_agreement", "token agreement", "%", "higher", is_relative=True)
ROUGE_L = Metric("rouge_l", "ROUGE-L", "%", "higher")
# A word is a run of letters and digits, or one character of a script that has no spaces.
_WORDS = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]|[^\W_\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]+")
# A ruined model's divergence is cut here, so that its perplexity stays a number.
_MOST_KL = 20.0


class Generation(Task):
    """Feeds the workload the original's answer to each prompt, and compares their distributions at every token.

    Comparing the texts that each would write measures chance, since one early flip changes all that follows.
    """

    traits = TaskTraits(
        label_columns=("reference", "references", "completion", "response", "answer", "output", "target", "summary"),
        takes_pairs=False,
        generates=True,
        table_form=Prompts('{"prompt": "Name a colour."} or {"messages": [{"role": "user", "content": "Hi"}]}'),
    )
    metrics = (PERPLEXITY_RISE, TOKEN_AGREEMENT, ROUGE_L)
    # MarianMTModel has the name of a bare encoder.
    precedence = 3

    def __init__(self, dataset: Dataset, model: Workload, cache: Cache, fit: Fit | None = None) -> None:
        if not dataset.gives_raw_samples:
            raise UserError(f"{dataset.name} gives tensors, and task=generation takes prompts. Give it texts.")
        super().__init__(dataset, model, cache, fit)
        self._sums: dict[Workload, NDArray[np.float64]] = {}

    @classmethod
    def recognises(cls, architecture: Architecture) -> bool:
        from transformers.models.auto import modeling_auto as auto

        name = architecture.name
        if name in auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES.values() or name == "T5WithLMHeadModel":
            return bool(architecture.config.is_encoder_decoder)
        is_causal = name in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values() or name.endswith("ForCausalLM")
        return is_causal and name not in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES.values()

    @classmethod
    def check_architecture(cls, architecture: Architecture) -> None:
        if not cls.recognises(architecture):
            raise UserError(
                f"task=generation does not suit a {architecture.name}. Drop task, or give a causal language model or "
                "a text-to-text model."
            )

    @classmethod
    def screening_task(cls) -> type[Task]:
        return _Screening

    @property
    def has_labels(self) -> bool:
        return any(self.dataset.label(index) for index in range(len(self.dataset)))

    def answers_in(self, outputs: Any, samples: int) -> Iterable[NDArray[Any]]:
        """Return each answer's tokens."""
        return (np.array(tokens, np.int64) for tokens in outputs)

    def score(self, workload: Workload, reference: Workload) -> dict[Metric, Scores]:
        tokens, kl, same = self._sums_by_prompt(workload, reference).T
        scores: dict[Metric, Scores] = {
            PERPLEXITY_RISE: Aggregate(lambda kl, tokens: _rise(kl.sum() / tokens.sum()), kl, tokens),
            TOKEN_AGREEMENT: Aggregate(lambda same, tokens: same.sum() / tokens.sum(), same, tokens),
        }
        return scores | ({ROUGE_L: self._rouge(workload)} if self.has_labels else {})

    def change(self, metric: Metric, final: Workload, reference: Workload) -> Interval | None:
        if metric is ROUGE_L:
            return super().change(metric, final, reference)
        tokens, kl, same = self._sums_by_prompt(final, reference).T
        if metric is TOKEN_AGREEMENT:
            return _mean_per_token(tokens - same, tokens).times(-1)
        mean = _mean_per_token(kl, tokens)
        return Interval(_rise(mean.estimate), _rise(mean.low), _rise(mean.high))

    def remarks(self, final: Workload, reference: Workload) -> Measurement:
        tokens, kl, _ = self._sums_by_prompt(final, reference).sum(axis=0)
        figures = {"kl_divergence": float(kl / tokens), "eval_tokens": float(tokens)}
        return super().remarks(final, reference).plus(Measurement(figures=figures))

    def _compute_answers(self, dataset: Dataset, workload: Workload) -> Iterator[tuple[int, NDArray[Any]]]:
        for index, answers in written_answers(dataset, workload):
            yield from zip([index], self.answers_in(answers, 1), strict=True)

    def _sums_by_prompt(self, workload: Workload, reference: Workload) -> NDArray[np.float64]:
        """Return a row for each prompt: its answer's tokens, their divergences, and how many keep their top token."""

        def fill(entry: Path) -> None:
            writer = writer_of(reference)
            rows = []
            for index, answer in self.answers_of(reference):
                (prompt,) = writer.prompts_of(self.dataset.sample(index))
                found = divergence(workload, reference, prompt, answer.tolist())
                rows.append((found.tokens, found.kl, found.same_top_token))
                progress.report("comparing with the original", index + 1, len(self.dataset))
            np.save(entry / "sums.npy", np.array(rows, float))

        if workload not in self._sums:
            lengths = [len(answer) for _, answer in self.answers_of(reference)]
            if not lengths:
                raise UserError(f"Every prompt in {self.dataset.name} is empty. Check its column of prompts.")
            if workload.does_same_work_as(reference):
                self._sums[workload] = np.outer(lengths, [1.0, 0.0, 1.0])
            else:
                key = (answers_key(workload), answers_key(reference), self.dataset.key, sorted(self._left_out))
                cache = self._cache.of(workload.source.identity | self._identity)
                self._sums[workload] = np.load(cache.entry("divergences", key, fill) / "sums.npy")
        return self._sums[workload]

    def _rouge(self, workload: Workload) -> NDArray[np.float64]:
        """Return the ROUGE-L of the workload's own answer to each prompt that has references, against the best one."""
        writer = writer_of(workload)
        scores = []
        for index, answer in self.answers_of(workload):
            if references := self.dataset.target(index):
                scores.append(max(rouge_l(writer.text_of(answer.tolist()), one) for one in references))
        return np.array(scores)


class _Screening(Generation):
    """Gives one score for each prompt, which is one minus the rise in its perplexity."""

    def score(self, workload: Workload, reference: Workload) -> dict[Metric, Scores]:
        tokens, kl, _ = self._sums_by_prompt(workload, reference).T
        return {PERPLEXITY_RISE: 1 - np.array([_rise(mean) for mean in kl / tokens])}


def rouge_l(text: str, reference: str) -> float:
    """Return the F1 of the longest common subsequence of words, in any letter case and without stemming."""
    subsequences = import_extra("rapidfuzz", "hf").distance.LCSseq
    words, wanted = (_WORDS.findall(one.lower()) for one in (text, reference))
    return 2 * subsequences.similarity(words, wanted) / max(len(words) + len(wanted), 1)


def _rise(kl: float) -> float:
    """Return by what share the perplexity rises, at this mean divergence."""
    return math.expm1(min(max(kl, 0), _MOST_KL)) if math.isfinite(kl) else math.nan


def _mean_per_token(sums: NDArray[np.float64], tokens: NDArray[np.float64]) -> Interval:
    """Return the mean over all tokens. Its interval counts prompts, since the tokens of an answer go together."""
    mean = float(sums.sum() / tokens.sum())
    error = mean_error((sums - mean * tokens) / tokens.mean()) if len(tokens) > 1 else math.inf
    return Interval(mean, mean - error, mean + error)
