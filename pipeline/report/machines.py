"""Machines side by side. They were never timed together, so every ratio here is unpaired."""

from collections.abc import Sequence

from pipeline.analysis.cells import REPEAT_KEYS, cell_of, grouped, name_by, telling_keys
from pipeline.report.decision import Alternative, Decision, all_alternatives, speed_heading
from pipeline.report.names import brief
from pipeline.report.tables import Cell, Table, capitalised
from pipeline.results.formatting import number
from pipeline.results.interval import Interval


def fastest_machine(decisions: Sequence[Decision]) -> str | None:
    """One sentence on how the machines' own best configurations compare; None if fewer than two have one."""
    chosen = [(one.machine, one.chosen.speed) for one in decisions if one.chosen and one.chosen.speed]
    if len(chosen) < 2 or len({one.is_under_load for one in decisions}) > 1:
        return None
    (first, best), *others = chosen
    ratios = " and ".join(f"{number(best.estimate / speed.estimate)}× that of {name}" for name, speed in others)
    measure = "highest rate" if decisions[0].is_under_load else "throughput"
    is_clear = best.low > others[0][1].high
    lead = f"{first} is the fastest" if is_clear else f"No machine is surely the fastest. {first} is ahead"
    return f"{lead}: with the best configuration on each, its {measure} is {ratios} (unpaired)."


def machines_table(decisions: Sequence[Decision]) -> Table:
    """Each configuration's speed on each machine, and the first machine's over each other's."""
    everyone = all_alternatives(decisions)
    keys = [key for key in telling_keys([one.candidate.result for one in everyone]) if key not in REPEAT_KEYS]
    rows = grouped(everyone, lambda one: brief(name_by(keys, cell_of(one.candidate.result.settings))))
    on = {
        d.machine: [next((a for a in row if a.machine == d.machine), None) for row in rows.values()] for d in decisions
    }
    (first, leading), *others = on.items()
    columns: dict[str, Sequence[str | Cell]] = {"Configuration": list(rows)}
    for name, here in others:
        heading = "Ratio" if len(others) == 1 else f"Ratio to {name}"
        columns[heading] = list(map(_ratio, leading, here))
    unit = speed_heading(decisions)
    columns |= {f"{capitalised(name)}: {unit}": list(map(_speed, here)) for name, here in [(first, leading), *others]}
    return Table.of(columns)


def _speed(one: Alternative | None) -> Cell:
    if one is None or one.speed is None:
        return Cell()
    detail = (
        "cannot ship" if one.status == "cannot ship" else f"{number(one.candidate.latency_ms.estimate)} ms per batch"
    )
    return Cell(number(one.speed.estimate), detail, one.speed.estimate)


def _ratio(one: Alternative | None, other: Alternative | None) -> Cell:
    if not (one and other and (ours := one.speed) and (theirs := other.speed)):
        return Cell()
    return Cell.of(Interval(ours.estimate / theirs.estimate, ours.low / theirs.high, ours.high / theirs.low), "×")
