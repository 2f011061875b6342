"""Which rounds other processes disturbed. That is known by its cause, never by a round's time."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from pipeline.core.stats.stopping import FEWEST_ROUNDS
from pipeline.measure.machine.host import MIN_SPAN_S, CpuUse, usable_cores

# A turn in which a thread waited for a core longer than this share of it was held up.
WAIT_SHARE = 0.05
# While any thread waits, the call may stand still. So if the threads' waits add up to a share w of a turn, the turn
# would have taken at least 1 - w of its time on an idle machine. Past this share, its time says next to nothing.
STALLED_SHARE = 0.9
# Without Linux's counters: the job was starved if other work left it fewer cores than this for each of its threads.
LEAST_CORES_PER_THREAD = 0.4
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

    def since(self, before: "Waits") -> dict[str, float]:
        """Return how many milliseconds each thread has waited between that moment and this."""
        return {thread: ms - before.by_thread_ms.get(thread, 0) for thread, ms in self.by_thread_ms.items()}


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


def was_starved(others_cpu_share: float | None, threads: int) -> bool:
    """Return whether other work left the job's threads too few cores, for a system that does not count waits."""
    cores = len(usable_cores())
    free_cores = (1 - (others_cpu_share or 0)) * cores
    return free_cores < LEAST_CORES_PER_THREAD * min(threads, cores)


@dataclass
class Disturbances:
    """Follows the rounds of one device.

    Waiting that the job causes itself is its real speed, and is kept: that is waiting under a quota, or
    while nothing else ran on its cores, as with more threads than cores.
    """

    held_up: dict[int, float] = field(default_factory=dict)  # by round, the seconds that it took
    stalled_threads: list[int] = field(default_factory=list)  # the ids of those that waited, if the last turn stalled
    _stalled: set[int] = field(default_factory=set)
    _quotas: list[Path] = field(default_factory=quota_files)
    _is_held_up: bool = False
    _is_stalled: bool = False
    _waited_s: float = 0.0  # by the most hindered thread of each turn, since others' use was last read
    # Others' use of the cores can be told only over half a second, so the latest rounds await that.
    _suspects: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._since = CpuUse.now()

    @property
    def can_tell(self) -> bool:
        return any(self.waits().by_thread_ms.values())

    @property
    def have_stalled(self) -> bool:
        """Whether other processes are known to have stalled a round."""
        return any(index in self.held_up and index not in self._suspects for index in self._stalled)

    def disturbed(self, rounds: int) -> list[int]:
        """Return which of the first `rounds` rounds are set aside.

        Those are all that were held up, if enough others are left. A long call seldom escapes a busy neighbour, so
        otherwise the rounds that were only slowed are kept, if there are enough of those.
        """
        if self._must_keep_slowed(rounds):
            return [index for index in self.held_up if index in self._stalled]
        return list(self.held_up)

    def waiting_share(self, shares_by_round: Sequence[float]) -> float:
        """Return the typical share of a workload's kept turns that its threads spent waiting; 0 if none was held up."""
        if not self._must_keep_slowed(len(shares_by_round)):
            return 0.0
        disturbed = self.disturbed(len(shares_by_round))
        kept = [index for index in range(len(shares_by_round)) if index not in disturbed]
        return median(shares_by_round[index] if index in self.held_up else 0.0 for index in kept)

    def _must_keep_slowed(self, rounds: int) -> bool:
        stalled = len(self._stalled & self.held_up.keys())
        return rounds - len(self.held_up) < FEWEST_ROUNDS <= rounds - stalled

    def waits(self) -> Waits:
        """The counters now, to be given to `turn_ended`."""
        return read_waits(self._quotas)

    def turn_ended(self, before: Waits, timed_ms: float, whole_ms: float) -> float:
        """Note whether a thread was held up in the turn that began at `before`, and return its share of waiting.

        `timed_ms` is the time of the turn's timed calls, and `whole_ms` all the time since `before`.
        """
        after = self.waits()
        waits_ms = after.since(before)
        longest_ms = max(waits_ms.values(), default=0)
        self._waited_s += longest_ms / 1000
        self.stalled_threads = []
        if longest_ms <= WAIT_SHARE * timed_ms or after.throttled != before.throttled:
            return 0.0
        share = sum(waits_ms.values()) / max(whole_ms, longest_ms)
        self._is_held_up = True
        if share > STALLED_SHARE:
            self._is_stalled = True
            self.stalled_threads = [int(thread) for thread, ms in waits_ms.items() if ms > WAIT_SHARE * timed_ms]
        return share

    def round_ended(self, index: int, seconds: float) -> None:
        """Count the round as held up, or stalled, if any of its turns was."""
        if self._is_held_up:
            self.held_up[index] = seconds
            self._suspects.append(index)
        if self._is_stalled:
            self._stalled.add(index)
        self._is_held_up = self._is_stalled = False
        if self._since.age_s >= MIN_SPAN_S:
            self.settle()

    def settle(self) -> None:
        """Clear the latest rounds if nothing else ran meanwhile."""
        now = CpuUse.now()
        if now.others_s_since(self._since) < max(
            LEAST_OTHERS_S, WAIT_SHARE * self._since.age_s, EXPLAINS * self._waited_s
        ):
            for index in self._suspects:
                del self.held_up[index]
        self._suspects, self._since, self._waited_s = [], now, 0.0
