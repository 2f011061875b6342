"""Machines side by side. They were never timed together, so every ratio here is unpaired."""

from pipeline.core.results.formatting import number
from pipeline.core.results.interval import Interval
from pipeline.core.settings.naming import name_by
from pipeline.driver.analysis.grouping import configuration_values, grouped, keys_that_tell_apart
from pipeline.driver.report.cost import costed_unit
from pipeline.driver.report.decided import WINNER, Decided, Row
from pipeline.driver.report.figures import capitalised
from pipeline.driver.report.names import brief
from pipeline.driver.report.table import Cell, Column, Table


def fastest_machine(decided: Decided) -> str | None:
    """Return how the machines' own winners compare in speed and cost, or None if fewer than two have one."""
    winners = [(row.machine, row.speed) for row in decided.rows() if row.job.status == "ship" and row.speed]
    if len(winners) < 2:
        return None
    (first, best), *others = winners
    _, second_best = others[0]
    ratios = " and ".join(f"{number(best.estimate / speed.estimate)}× that of {name}" for name, speed in others)
    measure = "highest rate" if decided.is_under_load else "throughput"
    is_clear = best.low > second_best.high
    lead = f"{first} is the fastest" if is_clear else f"No machine is surely the fastest. {first} is ahead"
    return f"{lead}: with the best configuration on each, its {measure} is {ratios} (unpaired).{_cheapest(decided)}"


def _cheapest(decided: Decided) -> str:
    """Return a sentence, with a leading space, on which machine costs least within the limits. It may be empty."""
    priced = [(row.cost, row) for row in decided.rows() if row.cost and row.job.is_fit]
    by_machine = grouped(sorted(priced, key=lambda pair: pair[0].estimate), lambda pair: pair[1].machine)
    if len(by_machine) < 2:
        return ""
    (cost, best), *others = (cheapest for cheapest, *_ in by_machine.values())
    is_clear = cost.high < others[0][0].low
    lead = (
        f"{best.machine} is the cheapest" if is_clear else f"No machine is surely the cheapest. {best.machine} is ahead"
    )
    rest = " and ".join(f"{number(other.estimate)} on {row.machine}" for other, row in others)
    unpriced = [on.machine for on in decided.decision.machines if on.winner and on.machine not in by_machine]
    return (
        f" {lead} within the limits: a million {costed_unit(best.result)} cost {number(cost.estimate)} with "
        f"{best.label}, against {rest}.{''.join(f' {name} has no price_per_hour.' for name in unpriced)}"
    )


def machines_table(decided: Decided) -> Table:
    """Return a table of each configuration's speed on each machine, with the first machine's ratio to each other."""
    rows = decided.rows()
    keys = keys_that_tell_apart([row.result for row in rows])
    configurations = grouped(rows, lambda row: brief(name_by(keys, configuration_values(row.result))))
    first, *others = (on.machine for on in decided.decision.machines)

    def row_on(machine: str, name: str) -> Row | None:
        return next((row for row in configurations[name] if row.machine == machine), None)

    def ratio_column(machine: str) -> Column[str]:
        heading = "Ratio" if len(others) == 1 else f"Ratio to {machine}"
        return Column(heading, lambda name: _ratio_cell(row_on(first, name), row_on(machine, name)))

    def speed_column(machine: str) -> Column[str]:
        return Column(
            f"{capitalised(machine)}: {decided.speed_heading}", lambda name: _speed_cell(row_on(machine, name))
        )

    def fastest(name: str) -> str:
        timed = [(row.speed, row.machine) for row in configurations[name] if row.speed]
        if len(timed) < 2:
            return Cell.text
        (best, machine), (second, _), *_ = sorted(timed, key=lambda pair: -pair[0].estimate)
        return machine if best.low > second.high else "too close to tell"

    names: Column[str] = Column("Configuration", str, "name")
    columns = [
        names,
        Column("Fastest on", fastest, "word"),
        *map(ratio_column, others),
        *map(speed_column, [first, *others]),
    ]
    return Table.of(columns, list(configurations))


def _speed_cell(row: Row | None) -> Cell:
    """Return the cell of a row's speed, with its latency or its rejection as the detail."""
    if row is None or row.speed is None or row.job.latency_ms is None:
        return Cell()
    detail = f"{number(row.job.latency_ms.estimate)} ms per batch"
    if row.job.status == "ship":
        detail = f"{WINNER} ship; {detail}"
    elif row.job.status == "rejected":
        detail = "rejected"
    return Cell(number(row.speed.estimate), detail, row.speed.estimate)


def _ratio_cell(row: Row | None, other: Row | None) -> Cell:
    """Return the cell of one row's speed over another's, with the widest interval that their two intervals allow."""
    ours = row.speed if row else None
    theirs = other.speed if other else None
    if not (ours and theirs):
        return Cell()
    return Cell.of(Interval(ours.estimate / theirs.estimate, ours.low / theirs.high, ours.high / theirs.low), "×")
