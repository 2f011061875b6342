"""A torch.profiler trace and the costliest operators. Run it last: its hooks can outlive it."""

import csv
from pathlib import Path

from torch.profiler import ProfilerActivity, profile

from pipeline.measure.clocks import back_to_back_ms, clock_for
from pipeline.workload import Workload

CALLS = 3
OPERATORS = 25


def save_profile(workload: Workload, folder: Path) -> None:
    """Write trace.json and operators.csv for a few calls."""
    on_cuda = workload.device.type == "cuda"
    activities = [ProfilerActivity.CPU, ProfilerActivity.CUDA] if on_cuda else [ProfilerActivity.CPU]
    clock = clock_for(workload.device, own_streams=True)
    with workload.active():
        call = workload.bind()
        back_to_back_ms(clock, call, CALLS)  # a new session may capture its graph in these
        with profile(activities=activities) as profiler:
            back_to_back_ms(clock, call, CALLS)
    profiler.export_chrome_trace(str(folder / "trace.json"))
    # A kernel's time is in its operator's row too, so only one kind is listed. Graphs and engines have no operators.
    listed = "CUDA" if on_cuda and workload.engine and not workload.engine.launches_from_python else "CPU"
    costs = [
        (
            row.key,
            row.count / CALLS,
            (row.self_device_time_total if on_cuda else row.self_cpu_time_total) / 1000 / CALLS,
        )
        for row in profiler.key_averages()
        if row.device_type.name == listed
    ]
    with (folder / "operators.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["operator", "uses_a_call", "self_gpu_ms" if on_cuda else "self_cpu_ms"])
        for name, uses, time_ms in sorted(costs, key=lambda cost: -cost[2])[:OPERATORS]:
            writer.writerow([name, f"{uses:g}", f"{time_ms:.4f}"])
