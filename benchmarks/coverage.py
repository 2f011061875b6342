"""Does the 95% interval of each aggregate metric cover a known drop? The samples are simulated, in 500 trials."""

import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

from benchmarks.table import Targets
from pipeline import Aggregate
from pipeline.core.stats.bootstrap import paired_bootstrap
from pipeline.tasks.common.average_precision import matched
from pipeline.tasks.common.found_sets import micro_f1
from pipeline.tasks.common.rankings import Ranked, ndcg_at_10, reciprocal_rank
from pipeline.tasks.regression import spearman

TRIALS = 500
# The true drop is taken from this many times a trial's samples.
POPULATION = 100
# A simulation returns, for the original and for a worse model, the scores of some metrics on so many samples.
Simulation = Callable[[np.random.Generator, int], list[list[Any]]]


def entities(generator: np.random.Generator, count: int) -> list[list[Any]]:
    """The worse model misses 6% of the right entities, and invents a few."""
    true = generator.poisson(1.2, count)
    right = generator.binomial(true, 0.85)
    wrong = generator.poisson(0.2, count)
    right_after = generator.binomial(right, 0.94)
    wrong_after = wrong + generator.poisson(0.03, count)
    return [
        [Aggregate(micro_f1, hits, true + hits + errors)]
        for hits, errors in ((right, wrong), (right_after, wrong_after))
    ]


def numbers(generator: np.random.Generator, count: int) -> list[list[Any]]:
    true = generator.normal(size=(count, 1))
    before = true + 0.6 * generator.normal(size=(count, 1))
    after = before + 0.5 * generator.normal(size=(count, 1))
    return [[spearman(said, true), Aggregate(np.mean, np.abs(said - true))] for said in (before, after)]


def rankings(generator: np.random.Generator, count: int) -> list[list[Any]]:
    relevances = np.eye(12)[0]
    before = 2 * relevances + generator.normal(size=(count, 12))
    after = before + 0.5 * generator.normal(size=(count, 12))
    return [
        [
            Aggregate(np.mean, np.array([metric(Ranked(row, relevances)) for row in scores]))
            for metric in (ndcg_at_10, reciprocal_rank)
        ]
        for scores in (before, after)
    ]


def answers(generator: np.random.Generator, count: int) -> list[list[Any]]:
    """Each answer has an F1 of its own, and the worse model gives another answer to one question in ten."""
    before = np.where(generator.random(count) < 0.7, 1, generator.random(count))
    after = np.where(generator.random(count) < 0.1, generator.random(count), before)
    return [[Aggregate(np.mean, scores)] for scores in (before, after)]


def boxes(generator: np.random.Generator, count: int) -> list[list[Any]]:
    """Each true box is found with some error, beside a false one. The worse model adds noise to corners and scores."""
    images = []
    for size in generator.integers(1, 4, count):
        corners = 300 * generator.random((2 * size, 2))
        true = np.column_stack([corners, corners + 50, np.zeros(2 * size), generator.integers(3, size=2 * size)])
        before = true + np.column_stack(
            [generator.normal(0, 3, (2 * size, 4)), generator.random(2 * size), 0 * corners[:, 0]]
        )
        before[:size, 4] += 0.4
        after = before + generator.normal(0, [2, 2, 2, 2, 0.2, 0], before.shape)
        images.append((true[:size], before, after))
    return [list(matched((image[side], image[0]) for image in images).scores()) for side in (1, 2)]


CASES: dict[Simulation, tuple[int, tuple[str, ...]]] = {
    boxes: (200, ("map", "map50")),
    numbers: (400, ("spearman", "mae")),
    rankings: (300, ("ndcg10", "mrr")),
    entities: (500, ("f1 of entities or labels",)),
    answers: (400, ("f1 of answers",)),
}


def coverage_of(simulate: Simulation) -> list[float]:
    """The share of the trials whose interval covers the true change, for each of the simulation's metrics."""
    generator = np.random.default_rng(0)
    count, names = CASES[simulate]
    true = [after.value - before.value for before, after in zip(*simulate(generator, POPULATION * count), strict=True)]
    covered = np.zeros(len(names))
    for _ in range(TRIALS):
        for place, (before, after) in enumerate(zip(*simulate(generator, count), strict=True)):
            interval = paired_bootstrap(before, after, before.value if names[place] == "mae" else 1)
            covered[place] += interval.low <= true[place] <= interval.high
    return (covered / TRIALS).tolist()


def main() -> int:
    targets = Targets()
    with ProcessPoolExecutor(2) as pool:
        for (count, names), shares in zip(CASES.values(), pool.map(coverage_of, CASES), strict=True):
            for name, share in zip(names, shares, strict=True):
                targets.add(f"{name}, {count} samples", f"{share:.1%}", "93% to 98%", 0.93 <= share <= 0.98)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
