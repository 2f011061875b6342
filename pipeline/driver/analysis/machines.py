"""Which results are of the same machine: its CPU and features, its core count and its GPU."""

from collections.abc import Sequence

from pipeline.core.results.result import Result, is_same_machine, like_hardware
from pipeline.driver.analysis.grouping import grouped


def by_machine(results: Sequence[Result]) -> dict[str, list[Result]]:
    """The results of each machine, under names that tell the machines apart.

    Some results do not record `cpu_extensions`. They join their like, unless that could be either of two.
    """
    machines: list[list[Result]] = []
    for alike in grouped(results, lambda result: like_hardware(result.hardware)).values():
        kinds = grouped(alike, lambda result: result.hardware.get("cpu_extensions"))
        machines += kinds.values() if len(kinds.keys() - {None}) > 1 else [alike]
    named = {}
    for name, namesakes in grouped(machines, lambda here: _name(here[0].hardware)).items():
        for here in namesakes:
            hardware = next((r.hardware for r in here if "cpu_extensions" in r.hardware), here[0].hardware)
            named[f"{name} ({_details(hardware)})" if len(namesakes) > 1 else name] = here
    return named


def _name(hardware: dict[str, str]) -> str:
    return _cpu(hardware) if hardware.get("gpu", "none") == "none" else hardware["gpu"]


def _cpu(hardware: dict[str, str]) -> str:
    name = hardware.get("cpu", "unknown CPU").replace("(R)", "").replace("(TM)", "")
    cores = hardware.get("cores")
    return f"{name}, {cores} core{'' if cores == '1' else 's'}" if cores else name


def _details(hardware: dict[str, str]) -> str:
    host = _cpu(hardware) if hardware.get("gpu", "none") != "none" else None
    extensions = hardware.get("cpu_extensions", "extensions unknown")
    return ", ".join(filter(None, [host, hardware.get("cpu_features"), extensions if extensions != "none" else None]))


def machine_names(results: Sequence[Result]) -> dict[str, str]:
    """Return the name of each result's machine by result id, but for jobs that died before saying where they ran."""
    machines = by_machine([result for result in results if result.outcome == "done"])
    names = {result.id: name for name, here in machines.items() for result in here}
    for result in results:
        if result.id not in names and "cpu" in result.hardware:
            alike = [name for name, here in machines.items() if is_same_machine(here[0].hardware, result.hardware)]
            names[result.id] = next(iter(alike or by_machine([result])))
    return names
