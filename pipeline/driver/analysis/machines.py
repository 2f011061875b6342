"""Groups results by their machine, which is known by its CPU and features, its core count and its GPU."""

from collections.abc import Sequence

from pipeline.core.results.result import Result, is_same_machine, like_hardware
from pipeline.driver.analysis.grouping import grouped


def by_machine(results: Sequence[Result]) -> dict[str, list[Result]]:
    """Return the results of each machine, under names that tell the machines apart.

    A result that does not record `cpu_extensions` joins the machine that is otherwise the same, unless there are
    several.
    """
    machines: list[list[Result]] = []
    for alike in grouped(results, lambda result: like_hardware(result.hardware)).values():
        kinds = grouped(alike, lambda result: result.hardware.get("cpu_extensions"))
        if len(kinds.keys() - {None}) > 1:
            machines += kinds.values()
        else:
            machines.append(alike)
    named = {}
    for name, namesakes in grouped(machines, lambda here: _name(here[0].hardware)).items():
        for here in namesakes:
            if len(namesakes) == 1:
                named[name] = here
                continue
            detailed = (result.hardware for result in here if "cpu_extensions" in result.hardware)
            hardware = next(detailed, here[0].hardware)
            named[f"{name} ({_details(hardware)})"] = here
    return named


def _name(hardware: dict[str, str]) -> str:
    """Return the name of the machine's GPU, or of its CPU if it has none."""
    return _cpu(hardware) if hardware.get("gpu", "none") == "none" else hardware["gpu"]


def _cpu(hardware: dict[str, str]) -> str:
    """Return the CPU's name with its core count."""
    name = hardware.get("cpu", "unknown CPU").replace("(R)", "").replace("(TM)", "")
    cores = hardware.get("cores")
    if not cores:
        return name
    unit = "core" if cores == "1" else "cores"
    return f"{name}, {cores} {unit}"


def _details(hardware: dict[str, str]) -> str:
    """Return the text that tells apart machines of the same name."""
    details = []
    if hardware.get("gpu", "none") != "none":
        details.append(_cpu(hardware))
    details.append(hardware.get("cpu_features", ""))
    extensions = hardware.get("cpu_extensions", "extensions unknown")
    if extensions != "none":
        details.append(extensions)
    return ", ".join(detail for detail in details if detail)


def machine_names(results: Sequence[Result]) -> dict[str, str]:
    """Return the name of each result's machine by result id. Jobs that died before reporting it are left out."""
    machines = by_machine([result for result in results if result.outcome == "done"])
    names = {}
    for name, here in machines.items():
        for result in here:
            names[result.id] = name
    for result in results:
        if result.id not in names and "cpu" in result.hardware:
            alike = [name for name, here in machines.items() if is_same_machine(here[0].hardware, result.hardware)]
            names[result.id] = next(iter(alike or by_machine([result])))
    return names
