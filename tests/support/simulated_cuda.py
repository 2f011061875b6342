"""Two asynchronous devices on a virtual clock. Launching is quick; the work is done later."""

from collections import defaultdict
from contextlib import contextmanager
from types import SimpleNamespace

import torch

from pipeline.measure import clocks, disturbance
from pipeline.measure.machine import host
from pipeline.measure.machine.host import CpuUse
from pipeline.scenarios.rounds import rounds
from pipeline.workload import Workload


class SimulatedCuda:
    def __init__(self, monkeypatch):
        self.now_ms = 0.0
        self.current = 0
        self.busy_until = defaultdict(float)  # by (device, stream)
        self.events_made = 0
        self.log = []
        for name in ("synchronize", "current_stream", "device"):
            monkeypatch.setattr(torch.cuda, name, getattr(self, name))
        monkeypatch.setattr(torch.cuda, "Event", lambda enable_timing=False: _Event(self, enable_timing))
        monkeypatch.setattr(clocks, "perf_counter_ns", lambda: self.now_ms * 1e6)
        monkeypatch.setattr(rounds, "perf_counter", lambda: self.now_ms / 1000)
        # The host's counters, for tests that have other processes hold a call up.
        self.waited_ms, self.others_ms, self.throttled_ms = 1.0, 0.0, 0.0
        monkeypatch.setattr(host, "perf_counter", lambda: self.now_ms / 1000)
        monkeypatch.setattr(CpuUse, "now", lambda: CpuUse(self.now_ms / 1000, 0, self.others_ms / 1000))
        monkeypatch.setattr(
            disturbance, "read_waits", lambda _: disturbance.Waits({"1": self.waited_ms}, [self.throttled_ms])
        )

    def _index(self, device):
        index = None if device is None else torch.device(device).index
        return self.current if index is None else index

    def launch(self, index, work_ms, launch_ms=0.01, stream="default"):
        begins = max(self.busy_until[index, stream], self.now_ms)
        self.now_ms += launch_ms
        self.busy_until[index, stream] = max(begins + work_ms, self.now_ms)

    def synchronize(self, device=None):
        index = self._index(device)
        self.now_ms = max([self.now_ms, *(end for (i, _), end in self.busy_until.items() if i == index)])

    def current_stream(self, device=None):
        return SimpleNamespace(key=(self._index(device), "default"))

    @contextmanager
    def device(self, device):
        before, self.current = self.current, self._index(device)
        try:
            yield
        finally:
            self.current = before

    def workload(self, work_ms, index=1, batch_size=1, name="gpu", **launch):
        simulated = self

        class Model(torch.nn.Module):
            def forward(self, x):
                simulated.log.append(name)
                if index is None:
                    simulated.now_ms += work_ms
                else:
                    simulated.launch(index, work_ms, **launch)

        device = torch.device("cpu") if index is None else torch.device("cuda", index)
        return Workload(
            model=Model(),
            inputs=torch.zeros(1),
            make_inputs=torch.zeros,
            device=device,
            batch_size=batch_size,
        )


class _Event:
    def __init__(self, cuda, enable_timing):
        self.cuda, self.enable_timing = cuda, enable_timing
        self.device = self.done_at = None
        cuda.events_made += 1

    def record(self, stream=None):
        key = (stream or self.cuda.current_stream()).key
        if self.device not in (None, key[0]):
            raise RuntimeError("Event device does not match recording stream's device")
        self.device, self.done_at = key[0], max(self.cuda.busy_until[key], self.cuda.now_ms)

    def synchronize(self):
        self.cuda.now_ms = max(self.cuda.now_ms, self.done_at)

    def elapsed_time(self, end):
        if not (self.enable_timing and end.enable_timing):
            raise ValueError("Both events must be created with argument 'enable_timing=True'")
        if end.done_at > self.cuda.now_ms:
            raise RuntimeError("Both events must be completed before calculating elapsed time")
        return end.done_at - self.done_at
