"""`task=example`: a model that gives each sample one number, judged by its correlation with the labels."""

from typing import Any

import numpy as np

from pipeline.plugins import Aggregate, Metric, Scores, Task, TaskTraits, UserError, Workload, tensors_in

PEARSON = Metric("pearson", "Pearson", "%", "higher", is_headline=True)


class Correlation(Task):
    traits = TaskTraits(label_columns=("score", "label"))
    metrics = (PEARSON,)

    def answers_in(self, outputs: Any, samples: int) -> Any:
        return tensors_in(outputs)[0].reshape(samples, -1)[:, 0].numpy()

    def score(self, workload: Workload, reference: Workload) -> dict[Metric, Scores]:
        answers = {index: answer for index, answer in self.answers_of(workload) if self.dataset.label(index)}
        if not answers:
            raise UserError(f"task=example needs labels, and {self.dataset.name} has none. Add a column called score.")
        labels = [float(str(self.dataset.label(index))) for index in answers]
        return {PEARSON: Aggregate(correlation, labels, list(answers.values()))}

    @staticmethod
    def decode(row: Any, sample: Any, processor: Any) -> Any:
        return float(row.flat[0])


def correlation(labels: list[float], answers: list[float]) -> float:
    return float(np.corrcoef(labels, answers)[0, 1])
