"""One run of MLCommons' LoadGen against a model server. LoadGen schedules the arrivals, and times and judges them."""

import ctypes
import json
import re
import sys
import tempfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.core.errors import import_extra
from pipeline.core.results.load import LoadRun
from pipeline.core.stats.location import percentile_bound
from pipeline.measure.machine.host import CpuUse
from pipeline.scenarios.server.batcher import Batcher
from pipeline.scenarios.server.model_server import ModelServer

NS_PER_MS = 1_000_000
# LoadGen always needs a latency limit, so a run without one gets a limit that it cannot miss.
NO_LIMIT_MS = 10**9
# Once LoadGen has stopped an overloaded run, the requests that wait are served for this long.
PATIENCE_S = 1.0
# LoadGen keeps its state in globals. After a fault in the model, it runs on alone until it notices.
_ONE_AT_A_TIME = threading.Lock()
# This is prctl's option number, from linux/prctl.h.
_PR_SET_TIMERSLACK = 29


@dataclass(frozen=True, kw_only=True)
class RunPlan:
    """The rate, length and limits of one run."""

    rate: float
    requests: int
    limit_ms: float | None
    seed: int
    # With more requests than this in flight, the run is overloaded, and is stopped.
    most_in_flight: int
    # It is also overloaded if more than this many are waiting when the last request arrives.
    most_left_waiting: float


def library() -> Any:
    """Return LoadGen's module. Raises Unsupported, naming the extra, if it is missing."""
    return import_extra("mlperf_loadgen", "server")


def run_load(server: ModelServer, load: RunPlan) -> LoadRun:
    """Run the planned load against the server, and return its latencies and verdict. Raises what the model raises."""
    loadgen = library()

    def complete(ids: Sequence[int], answers: object) -> None:
        loadgen.QuerySamplesComplete([loadgen.QuerySampleResponse(id_, 0, 0) for id_ in ids])

    batcher = Batcher(server, complete)
    before = CpuUse.now()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as logs:
        # The thread is a daemon, so that a fault in the model need not wait for the schedule's end.
        arrivals = threading.Thread(
            target=_generate_arrivals, args=(load, batcher, server.sample_count, logs), daemon=True
        )
        arrivals.start()
        batcher.serve()
        others_cpu_share = CpuUse.now().others_share_since(before)
        arrivals.join()
        latencies_ms = _latencies_ms(Path(logs))
        is_valid = _is_valid(Path(logs))
    overloaded = len(latencies_ms) < load.requests or batcher.backlog > load.most_left_waiting
    return LoadRun(
        rate=load.rate,
        requests=len(latencies_ms),
        latency_mean_ms=float(np.mean(latencies_ms)),
        latency_p50_ms=float(np.percentile(latencies_ms, 50)),
        latency_p99_ms=float(np.percentile(latencies_ms, 99, method="higher")),
        p99_bound_ms=percentile_bound(latencies_ms, 99),
        mean_batch=float(np.mean(batcher.batch_sizes)),
        valid=is_valid and not overloaded,
        overloaded=overloaded,
        limit_ms=load.limit_ms,
        others_cpu_share=others_cpu_share,
    )


def _generate_arrivals(load: RunPlan, batcher: Batcher, sample_count: int, logs: str) -> None:
    """Run LoadGen's test, which submits requests to the batcher on its schedule and then closes it."""
    loadgen = library()
    issued = 0
    if sys.platform == "linux":
        # Linux lets a sleep end 50 microseconds late by default, and that would count as latency.
        ctypes.CDLL(None).prctl(_PR_SET_TIMERSLACK, ctypes.c_ulong(1))

    def issue(ids: Sequence[int], indices: Sequence[int]) -> None:
        nonlocal issued
        issued += len(ids)
        batcher.submit(ids, indices)

    def flush() -> None:
        batcher.close(PATIENCE_S if issued < load.requests else float("inf"))

    output = loadgen.LogSettings()
    output.log_output.outdir = logs
    output.log_output.copy_summary_to_stdout = False
    # Only the trace has each request's latency.
    output.enable_trace = True
    with _ONE_AT_A_TIME:
        system = loadgen.ConstructFastSUT(issue, flush)
        samples = loadgen.ConstructQSL(sample_count, sample_count, lambda indices: None, lambda indices: None)
        try:
            # Given no other file, it obeys an audit.config in the working folder.
            loadgen.StartTestWithLogSettings(system, samples, _test_settings(load), output, f"{logs}/none")
        finally:
            if not issued:  # The test never began, and the streams must not wait for it.
                flush()
            loadgen.DestroyQSL(samples)
            loadgen.DestroyFastSUT(system)


def _test_settings(load: RunPlan) -> Any:
    loadgen = library()
    test = loadgen.TestSettings()
    test.scenario = loadgen.TestScenario.Server
    test.mode = loadgen.TestMode.PerformanceOnly
    test.server_target_qps = load.rate
    test.server_target_latency_percentile = 0.99
    test.server_target_latency_ns = max(round((load.limit_ms or NO_LIMIT_MS) * NS_PER_MS), 1)
    test.min_query_count = load.requests
    test.min_duration_ms = 0
    test.server_max_async_queries = load.most_in_flight
    test.schedule_rng_seed = load.seed
    test.sample_index_rng_seed = load.seed + 1
    return test


def _latencies_ms(logs: Path) -> list[float]:
    """Return each request's latency, counted from its scheduled arrival, however late it was issued."""
    with (logs / "mlperf_log_trace.json").open() as lines:
        found = (re.search(r'"complete_ns":(\d+)', line) for line in lines)
        return [int(match[1]) / NS_PER_MS for match in found if match]


def _is_valid(logs: Path) -> bool:
    """Return whether LoadGen's log calls the run valid."""
    with (logs / "mlperf_log_detail.txt").open() as lines:
        line = next(line for line in lines if '"result_validity"' in line)
    return json.loads(line.removeprefix(":::MLLOG"))["value"] == "VALID"
