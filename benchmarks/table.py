"""Printing figures beside their targets, as Markdown."""

from dataclasses import dataclass, field

from pipeline.measure.machine.hardware import describe_hardware
from pipeline.workload import CPU


@dataclass
class Targets:
    rows: list[tuple[str, str, str, bool]] = field(default_factory=list)

    def add(self, what: str, measured: str, target: str, met: bool) -> None:
        self.rows.append((what, measured, target, met))

    def report(self) -> int:
        """Print the table. The exit code is 1 if a target was missed."""
        hardware = describe_hardware(CPU)
        print(f"\n{hardware['cpu']}, {hardware['cores']} cores\n")
        print("| | measured | target | |\n| --- | --- | --- | --- |")
        for what, measured, target, met in self.rows:
            print(f"| {what} | {measured} | {target} | {'met' if met else '**missed**'} |")
        return 0 if all(row[3] for row in self.rows) else 1
