"""A torch.profiler trace and the costliest operators. Run it last: its hooks can outlive it."""

import csv
from pathlib import Path

from torch.profiler import ProfilerActivity, profile

from pipeline.measure.clocks import back_to_back_ms, clock_for
from pipeline.workload import Workload

# The trace covers this many calls.
CALLS = 3
# The table lists this many of the costliest operators.
OPERATORS = 25


def save_profile(workload: Workload, folder: Path) -> None:
    """Write trace.json and operators.csv for a few calls."""
    on_cuda = workload.device.type == "cuda"
    activities = [ProfilerActivity.CPU, ProfilerActivity.CUDA] if on_cuda else [ProfilerActivity.CPU]
    clock = clock_for(workload.device, own_streams=True)
    with workload.active():
        call = workload.bind()
        # A new session may capture its graph in its first calls, which must stay out of the trace.
        back_to_back_ms(clock, call, CALLS)
        with profile(activities=activities) as profiler:
            back_to_back_ms(clock, call, CALLS)
    profiler.export_chrome_trace(str(folder / "trace.json"))
    # A kernel's time is in its operator's row too, so only one kind is listed. Graphs and engines have no operators.
    listed_kind = "CUDA" if on_cuda and workload.engine and not workload.engine.launches_from_python else "CPU"
    costs = []
    for row in profiler.key_averages():
        if row.device_type.name == listed_kind:
            total_us = row.self_device_time_total if on_cuda else row.self_cpu_time_total
            costs.append((row.key, row.count / CALLS, total_us / 1000 / CALLS))
    with (folder / "operators.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["operator", "uses_a_call", "self_gpu_ms" if on_cuda else "self_cpu_ms"])
        for name, uses, time_ms in sorted(costs, key=lambda cost: -cost[2])[:OPERATORS]:
            writer.writerow([name, f"{uses:g}", f"{time_ms:.4f}"])
