"""The same work on three clocks: the host's with no synchronize, between synchronizes, and CUDA events."""

import math
from dataclasses import dataclass
from statistics import median

import torch

from pipeline.core.settings.sections import AuditOptions
from pipeline.measure.clocks import Call, CudaEventClock, HostClock, SynchronizedClock
from pipeline.workload import on_device

ACCELERATOR_MATMUL_SIZE = 4096
PROBE_SIZE = 384
REPEATS = 9


@dataclass(frozen=True)
class ThreeClocks:
    """The time of one piece of work on each clock. Only CUDA has events."""

    naive_ms: float
    synchronized_ms: float
    event_ms: float | None = None

    @property
    def true_ms(self) -> float:
        return self.synchronized_ms if self.event_ms is None else self.event_ms

    def figures(self, prefix: str) -> dict[str, float]:
        """As metrics under this prefix, with how far the naive timer is off."""
        figures = {
            "naive_ms": self.naive_ms,
            "synchronized_ms": self.synchronized_ms,
            "event_ms": self.event_ms,
            "naive_error_percent": 100 * (self.naive_ms / self.synchronized_ms - 1),
        }
        return {f"{prefix}.{name}": value for name, value in figures.items() if value is not None}


@dataclass(frozen=True)
class MatmulAudit:
    """The clocks' times for a number of products of square matrices."""

    size: int
    products: int
    dtype: str
    clocks: ThreeClocks

    @property
    def gflops(self) -> float:
        return 2 * self.size**3 * self.products / self.clocks.true_ms / 1e6


def on_cpu(time_ms: float) -> ThreeClocks:
    """A CPU has nothing to wait for, so the same calls give both host figures, and no event figure."""
    return ThreeClocks(time_ms, time_ms)


def on_accelerator(call: Call, device: torch.device, with_events: bool = True) -> ThreeClocks:
    """The median time of the call on each clock. Events see only the work of this thread's stream."""
    naive, synchronized = HostClock(), SynchronizedClock(device)
    events = CudaEventClock(device) if with_events and device.type == "cuda" else None
    naive_ms, synchronized_ms, event_ms = [], [], []
    for _ in range(REPEATS):
        synchronized.synchronize()  # so that the naive figure is not held up by a full queue
        naive_ms.append(naive.time_ms(call))
        synchronized_ms.append(synchronized.time_ms(call))
        if events:
            event_ms.append(events.time_ms(call))
    synchronized.synchronize()
    return ThreeClocks(median(naive_ms), median(synchronized_ms), median(event_ms) if events else None)


def audit_matmul(device: torch.device, options: AuditOptions) -> MatmulAudit:
    """Time matrix products on the device, as a yardstick that does not depend on the model."""
    products = options.matmul_products
    with on_device(device):
        if device.type == "cpu":
            # fp32, because most CPUs emulate half precision, a hundred times slower.
            size = options.matmul_size or _size_for(options.matmul_seconds / products)
            clocks = on_cpu(HostClock().time_ms(_products(size, products, torch.float32, device)))
            return MatmulAudit(size, products, "fp32", clocks)
        size = options.matmul_size or ACCELERATOR_MATMUL_SIZE
        clocks = on_accelerator(_products(size, products, torch.float16, device), device)
        return MatmulAudit(size, products, "fp16", clocks)


def _size_for(seconds_per_product: float) -> int:
    probe = _products(PROBE_SIZE, 1, torch.float32, torch.device("cpu"))
    probe_s = min(HostClock().time_ms(probe) for _ in range(REPEATS)) / 1000
    return 64 * max(round(PROBE_SIZE * math.cbrt(seconds_per_product / probe_s) / 64), 1)


def _products(size: int, count: int, dtype: torch.dtype, device: torch.device) -> Call:
    # Random values: zeros run faster on a power-limited GPU.
    left, right = (torch.randn(size, size, dtype=dtype, device=device) for _ in range(2))
    out = torch.mm(left, right)

    def multiply() -> None:
        for _ in range(count):
            torch.mm(left, right, out=out)

    return multiply
