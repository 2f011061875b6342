"""The same work on three clocks: the host's with no synchronize, between synchronizes, and CUDA events."""

import math
from dataclasses import dataclass
from statistics import median

import torch

from pipeline.core.settings.sections import AuditOptions
from pipeline.measure.clocks import Call, CudaEventClock, HostClock, SynchronizedClock
from pipeline.workload import on_device

# An accelerator multiplies square matrices of this size, unless the options give another.
ACCELERATOR_MATMUL_SIZE = 4096
# A CPU is first timed on this size, to choose one that fills the audit's time.
PROBE_SIZE = 384
# The probe, and each clock on an accelerator, is timed this many times.
REPEATS = 9


@dataclass(frozen=True)
class ThreeClocks:
    """The time of one piece of work on each clock. Only CUDA has events."""

    naive_ms: float
    synchronized_ms: float
    event_ms: float | None = None

    @property
    def true_ms(self) -> float:
        """The time to go by: that of CUDA events if there is one, and else that of the synchronized clock."""
        return self.synchronized_ms if self.event_ms is None else self.event_ms

    def figures(self, prefix: str) -> dict[str, float]:
        """Return the times as metrics under this prefix, with how far the naive timer is off."""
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
    """Return a CPU's time on both host clocks. They agree, since a CPU has nothing to wait for."""
    return ThreeClocks(time_ms, time_ms)


def on_accelerator(call: Call, device: torch.device, with_events: bool = True) -> ThreeClocks:
    """Return the median time of the call on each clock. Events see only the work of this thread's stream."""
    naive = HostClock()
    synchronized = SynchronizedClock(device)
    events = CudaEventClock(device) if with_events and device.type == "cuda" else None
    naive_ms, synchronized_ms, event_ms = [], [], []
    for _ in range(REPEATS):
        # A full queue would hold the naive figure up.
        synchronized.synchronize()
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
            # This uses fp32, because most CPUs emulate half precision, a hundred times slower.
            size = options.matmul_size or _cpu_matmul_size(options.matmul_seconds / products)
            clocks = on_cpu(HostClock().time_ms(_matmul_call(size, products, torch.float32, device)))
            return MatmulAudit(size, products, "fp32", clocks)
        size = options.matmul_size or ACCELERATOR_MATMUL_SIZE
        clocks = on_accelerator(_matmul_call(size, products, torch.float16, device), device)
        return MatmulAudit(size, products, "fp16", clocks)


def _cpu_matmul_size(seconds_per_product: float) -> int:
    """Return the matrix size, a multiple of 64, at which one product takes about this long on the CPU."""
    probe = _matmul_call(PROBE_SIZE, 1, torch.float32, torch.device("cpu"))
    probe_s = min(HostClock().time_ms(probe) for _ in range(REPEATS)) / 1000
    return 64 * max(round(PROBE_SIZE * math.cbrt(seconds_per_product / probe_s) / 64), 1)


def _matmul_call(size: int, count: int, dtype: torch.dtype, device: torch.device) -> Call:
    """Return a call that multiplies two square matrices `count` times."""
    # The values are random, because zeros run faster on a power-limited GPU.
    left, right = (torch.randn(size, size, dtype=dtype, device=device) for _ in range(2))
    out = torch.mm(left, right)

    def multiply() -> None:
        for _ in range(count):
            torch.mm(left, right, out=out)

    return multiply
