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

# Runtimes and precisions mostly differ by more than this.
USABLE_RESOLUTION = 0.1
# Other programs are worth stopping if they take more than this share of the CPU.
BUSY_SHARE = 0.1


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
    """Print the hardware, the usable runtimes, the noise and a verdict."""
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
        f"\nNoise on {found['device']}: a test model took {noise['latency_ms']:.3g} ms a call, and four calls in five "
        f"lay within a range of {noise['spread']:.0%}. Other programs used {noise['others_cpu_share']:.0%} of the CPU. "
        f"Against its own copy the model measured {noise['twin_ratio']:.3f}×, where the truth is 1."
    )
    out.print(f"\nVerdict: {_verdict(noise)}")


def _verdict(noise: dict[str, Any]) -> str:
    """Return in plain words whether the machine is fit for measuring, and what would make it fitter."""
    finest = f"In {noise['seconds']:g} s it can tell apart two models whose speeds differ by {noise['resolution']:.1%}."
    if noise["resolution"] <= MeasureSettings.threshold:
        return f"This machine is quiet, and good for measuring. {finest}"
    advice = "For smaller differences, raise measure.max_seconds: four times as long halves that figure."
    if (noise["others_cpu_share"] or 0) > BUSY_SHARE:
        advice = "Other programs are using its CPU. Stop them if you can."
    if noise["resolution"] <= USABLE_RESOLUTION:
        return f"This machine is a little noisy, but good enough to choose a runtime and a precision. {finest} {advice}"
    return f"This machine is noisy, so only large differences will show. {finest} {advice}"
