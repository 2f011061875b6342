"""The split of an answer's time, on made-up rounds whose true parts are known."""

from dataclasses import replace

import pytest

from pipeline.core.stats.tokens import token_figures
from tests.support.results import timing_of

TOKENS = 11


def answers(first_ms, later_ms, rounds=7, stalled=()):
    """Answers in a batch of two. In a stalled round, the first token alone takes longer than the whole answer."""
    whole_ms = first_ms + (TOKENS - 1) * later_ms
    firsts = [3 * whole_ms if index in stalled else first_ms for index in range(rounds)]
    return replace(timing_of(whole_ms, 2, spread=0.001, calls=rounds), new_tokens=TOKENS, first_tokens_ms=firsts)


@pytest.mark.parametrize(("rounds", "stalled"), [(7, ()), (7, (0,)), (7, (6,)), (15, (3, 4, 11))])
def test_the_parts_and_their_speed_ups_are_found_despite_a_few_stalls(rounds, stalled):
    figures = token_figures(answers(40, 2, rounds, stalled), answers(20, 10, rounds))
    true = {
        "first_token_ms": 40,
        "token_ms": 2,
        "tokens_per_second": 1000,
        "first_token.speedup": 0.5,
        "token.speedup": 5,
    }
    assert {name: figures[name] for name in true} == pytest.approx(true, rel=0.01)
    for name in ("first_token.speedup", "token.speedup"):
        assert figures[f"{name}_low"] <= figures[name] <= figures[f"{name}_high"]


def test_later_tokens_that_are_lost_in_the_noise_get_no_figure():
    figures = token_figures(answers(40, 2, stalled=(1, 3, 5)), answers(20, 10))
    assert "first_token_ms" in figures
    assert not {"token_ms", "token.speedup", "tokens_per_second"} & set(figures)


def test_a_machine_that_was_too_busy_gets_no_speed_up():
    busy = replace(answers(40, 2), disturbed_rounds=list(range(7)))
    assert not [name for name in token_figures(busy, answers(20, 10)) if "speedup" in name]
