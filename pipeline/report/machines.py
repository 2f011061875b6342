"""Machines side by side. They were never timed together, so every ratio here is unpaired."""

from collections.abc import Sequence

from pipeline.analysis.cells import configuration_values, grouped, keys_that_tell_apart
from pipeline.report.decided import Decided, Row
from pipeline.report.names import brief
from pipeline.report.tables import Cell, Table, capitalised
from pipeline.results.formatting import number
from pipeline.results.interval import Interval
from pipeline.settings.naming import name_by


def fastest_machine(decided: Decided) -> str | None:
    """Return one sentence on how the machines' own winners compare, or None if fewer than two have one."""
    chosen = [(row.machine, row.speed) for row in decided.rows() if row.job.status == "ship" and row.speed]
    if len(chosen) < 2:
        return None
    (first, best), *others = chosen
    ratios = " and ".join(f"{number(best.estimate / speed.estimate)}× that of {name}" for name, speed in others)
    measure = "highest rate" if decided.is_under_load else "throughput"
    is_clear = best.low > others[0][1].high
    lead = f"{first} is the fastest" if is_clear else f"No machine is surely the fastest. {first} is ahead"
    return f"{lead}: with the best configuration on each, its {measure} is {ratios} (unpaired)."


def machines_table(decided: Decided) -> Table:
    """Return each configuration's speed on each machine, and the first machine's over each other's."""
    everyone = decided.rows()
    keys = keys_that_tell_apart([one.result for one in everyone])
    rows = grouped(everyone, lambda one: brief(name_by(keys, configuration_values(one.result))))
    on: dict[str, list[Row | None]] = {}
    for name in (machine.machine for machine in decided.decision.machines):
        on[name] = [next((one for one in row if one.machine == name), None) for row in rows.values()]
    (first, leading), *others = on.items()
    columns: dict[str, Sequence[str | Cell]] = {"Configuration": list(rows)}
    for name, here in others:
        heading = "Ratio" if len(others) == 1 else f"Ratio to {name}"
        columns[heading] = list(map(_ratio, leading, here))
    unit = decided.speed_heading
    columns |= {f"{capitalised(name)}: {unit}": list(map(_speed, here)) for name, here in [(first, leading), *others]}
    return Table.of(columns)


def _speed(one: Row | None) -> Cell:
    if one is None or one.speed is None or one.job.latency_ms is None:
        return Cell()
    detail = "rejected" if one.job.status == "rejected" else f"{number(one.job.latency_ms.estimate)} ms per batch"
    return Cell(number(one.speed.estimate), detail, one.speed.estimate)


def _ratio(one: Row | None, other: Row | None) -> Cell:
    if not (one and other and (ours := one.speed) and (theirs := other.speed)):
        return Cell()
    return Cell.of(Interval(ours.estimate / theirs.estimate, ours.low / theirs.high, ours.high / theirs.low), "×")
