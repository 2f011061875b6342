"""Which rounds other processes disturbed. That is known by its cause, never by a round's time."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.machine.host import MIN_SPAN_S, CpuUse

# A turn in which a thread waited for a core longer than this share of it was held up.
WAIT_SHARE = 0.05
# Less work by others than this is within the rounding of the kernel's 10 ms ticks.
LEAST_OTHERS_S = 0.03
# Others that ran for less than this share of the waiting are not its cause.
EXPLAINS = 0.25
_CGROUPS = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Waits:
    """Linux's counters at one moment."""

    by_thread_ms: dict[str, float]  # spent runnable, but without a core
    throttled: list[int]  # how long each CPU quota has held this process back


def read_waits(quotas: list[Path]) -> Waits:
    """The counters of this process's threads, and of these quotas. Empty where the system has none."""
    by_thread_ms = {}
    with suppress(OSError):
        for thread in os.listdir("/proc/self/task"):  # noqa: PTH208 (this runs between turns, and Path is slow)
            with suppress(OSError), open(f"/proc/self/task/{thread}/schedstat", "rb", buffering=0) as file:  # noqa: PTH123
                by_thread_ms[thread] = int(file.read(128).split()[1]) / 1e6
    return Waits(by_thread_ms, [_throttled(file) for file in quotas])


def quota_files() -> list[Path]:
    """The `cpu.stat` of each control group, this process's or one above it, that has a CPU quota."""
    files = []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = Path(path.lstrip("/"))
                files += [_CGROUPS / controllers / folder / "cpu.stat" for folder in (group, *group.parents)]
    return [file for file in files if _counters(file).get("nr_periods")]


def _counters(file: Path) -> dict[str, int]:
    with suppress(OSError):
        return {name: int(value) for name, value in map(str.split, file.read_text().splitlines())}
    return {}


def _throttled(file: Path) -> int:
    return sum(value for name, value in _counters(file).items() if name.startswith("throttled_"))


@dataclass
class Disturbances:
    """Follows the rounds of one device.

    Waiting that the job causes itself is its real speed, and is kept: that is waiting under a quota, or
    while nothing else ran on its cores, as with more threads than cores.
    """

    rounds: dict[int, float] = field(default_factory=dict)  # the disturbed ones, with the seconds that each took
    _quotas: list[Path] = field(default_factory=quota_files)
    _held_up: bool = False
    _waited_s: float = 0.0  # by the most hindered thread of each turn, since others' use was last read
    # Others' use of the cores can be told only over half a second, so the latest rounds await that.
    _suspects: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._since = CpuUse.now()

    @property
    def can_tell(self) -> bool:
        return any(self.waits().by_thread_ms.values())

    def waits(self) -> Waits:
        """The counters now, to be given to `turn_ended`."""
        return read_waits(self._quotas)

    def turn_ended(self, before: Waits, turn_ms: float) -> None:
        """Note whether a thread was held up in the turn that began at `before`."""
        after = self.waits()
        waited_ms = max((ms - before.by_thread_ms.get(id_, 0) for id_, ms in after.by_thread_ms.items()), default=0)
        self._waited_s += waited_ms / 1000
        self._held_up |= waited_ms > WAIT_SHARE * turn_ms and after.throttled == before.throttled

    def round_ended(self, index: int, seconds: float) -> None:
        """Count the round as disturbed if any of its turns was held up."""
        if self._held_up:
            self.rounds[index] = seconds
            self._suspects.append(index)
        self._held_up = False
        if self._since.age_s >= MIN_SPAN_S:
            self.settle()

    def settle(self) -> None:
        """Clear the latest rounds if nothing else ran meanwhile."""
        now = CpuUse.now()
        if now.others_s_since(self._since) < max(
            LEAST_OTHERS_S, WAIT_SHARE * self._since.age_s, EXPLAINS * self._waited_s
        ):
            for index in self._suspects:
                del self.rounds[index]
        self._suspects, self._since, self._waited_s = [], now, 0.0
