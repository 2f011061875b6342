"""Which jobs to time side by side, so that a decision can be surer. Nothing here runs them."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace

from pipeline.core.settings.keys import Affects
from pipeline.core.settings.values import affecting, written_values
from pipeline.driver.analysis.configuration import Configuration
from pipeline.driver.analysis.grouping import grouped
from pipeline.driver.decision.choice import NEAR, complexity
from pipeline.driver.decision.decide import ranking_of, reasons_against
from pipeline.driver.decision.limits import Limits
from pipeline.driver.decision.quality_checks import quality_reasons
from pipeline.driver.decision.speed_checks import is_surely_too_slow, memory_reasons

# At most this many jobs are timed together, since all of them must fit in memory.
MOST_ENTRANTS = 4


def linking_races(configurations: Sequence[Configuration]) -> Iterator[list[Configuration]]:
    """Yield races that would put a machine's jobs on one scale. Each has the leader, and the best of other groups."""
    ranking = ranking_of(configurations, Limits())
    measured = [configuration for configuration in configurations if configuration.is_measured]
    groups = grouped(measured, lambda configuration: configuration.scale.group(configuration.workloads.final)).values()
    bests = [_winner(group, Limits()) or ranking.ranked(group)[0] for group in groups]
    for leader, *others in grouped(ranking.ranked(bests), _process_settings).values():
        for start in range(0, len(others), MOST_ENTRANTS - 1):
            yield [leader, *others[start : start + MOST_ENTRANTS - 1]]


def settling_race(configurations: Sequence[Configuration], limits: Limits) -> list[Configuration]:
    """Return the winner with the simpler jobs that are well behind it, yet cannot be told from it. Empty if none is."""
    winner, ranking = _winner(configurations, limits), ranking_of(configurations, limits)
    if winner is None or limits.rate:
        return []
    rivals = []
    for rival in ranking.ranked(configurations):
        if rival is winner or reasons_against(rival, limits) or _process_settings(rival) != _process_settings(winner):
            continue
        is_simpler = complexity(rival, [rival, winner]) < complexity(winner, [rival, winner])
        is_open = ranking.lead(winner, rival).estimate > NEAR and not ranking.surely_beats(winner, rival)
        has_met_it = any(race in winner.races for race in rival.races)
        if is_simpler and is_open and not has_met_it:
            rivals.append(rival)
    return [winner, *rivals[: MOST_ENTRANTS - 1]] if rivals else []


def confirming_races(
    current: Callable[[], Sequence[Configuration]], limits: Limits, most: int = MOST_ENTRANTS
) -> Iterator[list[Configuration]]:
    """Yield the likeliest few jobs to race, and the next few until the winner is one that has been raced.

    `current` returns the machine's configurations with every race so far.
    """
    raced: set[str] = set()
    while True:
        # One that could not be built the last time gets another try.
        configurations = [
            configuration if configuration.name in raced else replace(configuration, rebuild_fault=None)
            for configuration in current()
        ]
        winner = _winner(configurations, limits)
        ranked = ranking_of(configurations, limits).ranked(configurations)
        waiting = [
            configuration
            for configuration in ranked
            if configuration.name not in raced and may_qualify(configuration, limits)
        ]
        # The winner goes first, and the others keep their rank.
        waiting.sort(key=lambda configuration: configuration is not winner)
        if not waiting or (winner and winner.name in raced):
            return
        settings = _process_settings(waiting[0])
        next_race = [configuration for configuration in waiting if _process_settings(configuration) == settings][:most]
        raced |= {configuration.name for configuration in next_race}
        yield next_race


def may_qualify(configuration: Configuration, limits: Limits) -> bool:
    """Return whether timing it again could show that it meets the limits."""
    is_ruled_out = quality_reasons(configuration, limits) or list(memory_reasons(configuration, limits))
    return not (is_ruled_out or is_surely_too_slow(configuration, limits))


def _winner(configurations: Sequence[Configuration], limits: Limits) -> Configuration | None:
    """Return the winner among the configurations that meet the limits, or None if none does."""
    qualified = [configuration for configuration in configurations if not reasons_against(configuration, limits)]
    return ranking_of(configurations, limits).winner(qualified) if qualified else None


def _process_settings(configuration: Configuration) -> Hashable:
    """Return the settings that hold for a whole process. Configurations that differ in them cannot be raced."""
    return frozenset(affecting(written_values(configuration.result.settings), Affects.PROCESS).items())
