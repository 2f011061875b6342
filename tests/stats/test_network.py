import numpy as np
import pytest

from pipeline.core.stats.network import Link, Network


def difference(network, first, second):
    error = network.error(network.contrast({first: 1, second: -1}))
    return network.position(first) - network.position(second), error


def test_errors_add_along_a_chain_and_shrink_with_repeats():
    network = Network("abcd", [Link("a", "b", 1, 0.3), *[Link("b", "c", 2, 0.8)] * 4])
    assert difference(network, "a", "c") == pytest.approx((3, 0.5))
    assert network.group("a") == network.group("c") != network.group("d")


def test_links_that_contradict_each_other_widen_the_interval():
    estimate, error = difference(Network("ab", [Link("a", "b", 0.2, 0.01), Link("b", "a", 0.2, 0.01)]), "a", "b")
    assert estimate == pytest.approx(0) and error >= 0.2


@pytest.mark.parametrize("seed", range(5))
def test_intervals_cover_on_random_networks(seed):
    rng, covered = np.random.default_rng(seed), []
    for _ in range(100):
        truth = rng.normal(size=6)
        pairs = [(n, rng.integers(n)) for n in range(1, 6)] + [rng.choice(6, 2, replace=False) for _ in range(4)]
        errors = rng.uniform(0.01, 0.1, len(pairs))
        links = [
            Link(a, b, rng.normal(truth[a] - truth[b], e / 1.96), e) for (a, b), e in zip(pairs, errors, strict=True)
        ]
        estimate, error = difference(Network(range(6), links), 5, 0)
        covered.append(abs(estimate - truth[5] + truth[0]) <= error)
    assert np.mean(covered) >= 0.9
