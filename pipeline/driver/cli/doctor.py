"""Tell which hardware and engines are usable, how noisy this machine is, and what it can resolve."""

import os
from pathlib import Path
from typing import Any

from pipeline.core.settings.sections import MeasureSettings
from pipeline.driver.cli import exit_codes
from pipeline.driver.cli.display import Display, out
from pipeline.driver.cli.options import command_parser, print_json
from pipeline.driver.processes.workers import call_in_worker, fork_server
from pipeline.driver.report.table import Table
from pipeline.driver.report.terminal_table import print_table


def main(arguments: list[str]) -> int:
    """Check the machine in a worker, and print what was found."""
    parser = command_parser("doctor", __doc__)
    parser.add_argument("--device", default="auto", help="default: %(default)s")
    parser.add_argument("--json", action="store_true", help="print JSON")
    args = parser.parse_args(arguments)
    display = Display()
    display.say("Checking this machine, for about 10 s")
    with fork_server():
        found = call_in_worker(
            "pipeline.worker.doctor:check_machine",
            args.device,
            log=Path(os.devnull),
            on_message=display.message,
        )
    display.clear()
    if args.json:
        print_json(found)
    else:
        _print_checks(found)
    return exit_codes.DONE


def _print_checks(found: dict[str, Any]) -> None:
    """Print the hardware, the usable runtimes, the noise and the smallest difference that can be resolved."""
    hardware = found["hardware"]
    engines = found["engines"]
    noise = found["noise"]
    out.print(f"CPU: {hardware['cpu']}, {hardware['cpu_features']}, {hardware['threads']} threads")
    gpu_versions = [f"{key} {hardware[key]}" for key in ("driver", "cuda", "cudnn") if key in hardware]
    out.print(f"GPU: {', '.join([hardware['gpu'], *gpu_versions])}")
    out.print(f"Memory: {hardware['memory_gb']} GB, {found['allocator']} allocator\n")
    runtimes = [
        {"runtime": name, "usable": "yes" if engine["usable"] else "no", "": engine["detail"]}
        for name, engine in engines.items()
    ]
    print_table(out, Table.of_records(runtimes))
    out.print(
        f"\nNoise on {found['device']}: the middle 80% of calls span {noise['spread']:.0%} of their "
        f"{noise['latency_ms']:.3g} ms, and other work took {noise['others_cpu_share']:.0%} of the CPU. "
        f"A model against its own copy read {noise['twin_ratio']:.3f}×."
    )
    if noise["resolution"] <= MeasureSettings.threshold:
        advice = "That is enough for the default threshold."
    else:
        advice = "Four times the measure.max_seconds halves it."
    out.print(
        f"Resolution: {noise['seconds']:g} s of paired rounds resolve a difference of {noise['resolution']:.1%} "
        f"on such calls. {advice}"
    )
