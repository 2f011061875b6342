"""Telling which rounds other processes disturbed. A round is judged by Linux's counters, never by its time."""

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

    # This holds how long each thread has been runnable, but without a core.
    by_thread_ms: dict[str, float]
    # This holds how long each CPU quota has held this process back.
    throttled: list[int]

    def since(self, before: "Waits") -> dict[str, float]:
        """Return how many milliseconds each thread has waited between that moment and this."""
        return {thread: ms - before.by_thread_ms.get(thread, 0) for thread, ms in self.by_thread_ms.items()}


def read_waits(quotas: list[Path]) -> Waits:
    """Return the counters of this process's threads and of these quotas. They are empty if the system has none."""
    by_thread_ms = {}
    with suppress(OSError):
        for thread in os.listdir("/proc/self/task"):  # noqa: PTH208 (this runs between turns, and Path is slow)
            with suppress(OSError), open(f"/proc/self/task/{thread}/schedstat", "rb", buffering=0) as file:  # noqa: PTH123
                by_thread_ms[thread] = int(file.read(128).split()[1]) / 1e6
    return Waits(by_thread_ms, [_throttled_time(file) for file in quotas])


def quota_files() -> list[Path]:
    """Return the `cpu.stat` file of each control group, this process's or one above it, that has a CPU quota."""
    files = []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = Path(path.lstrip("/"))
                files += [_CGROUPS / controllers / folder / "cpu.stat" for folder in (group, *group.parents)]
    return [file for file in files if _read_cpu_stat(file).get("nr_periods")]


def _read_cpu_stat(file: Path) -> dict[str, int]:
    """Return the counters in a `cpu.stat` file by name, or none if it cannot be read."""
    with suppress(OSError):
        return {name: int(value) for name, value in map(str.split, file.read_text().splitlines())}
    return {}


def _throttled_time(file: Path) -> int:
    return sum(value for name, value in _read_cpu_stat(file).items() if name.startswith("throttled_"))


def was_starved(others_cpu_share: float | None, threads: int) -> bool:
    """Return whether other work left the job's threads too few cores, for a system that does not count waits."""
    cores = len(usable_cores())
    free_cores = (1 - (others_cpu_share or 0)) * cores
    return free_cores < LEAST_CORES_PER_THREAD * min(threads, cores)


@dataclass
class Disturbances:
    """A record of which rounds on one device were held up by other processes.

    Waiting that the job causes itself is its real speed, and is kept: that is waiting under a quota, or while nothing
    else ran on its cores, as with more threads than cores.
    """

    # This maps each round that was held up to the seconds that it took.
    held_up: dict[int, float] = field(default_factory=dict)
    # If the last turn stalled, these are the ids of the threads that waited in it.
    stalled_threads: list[int] = field(default_factory=list)
    _stalled_rounds: set[int] = field(default_factory=set)
    _quotas: list[Path] = field(default_factory=quota_files)
    # These two describe the round in progress.
    _is_held_up: bool = False
    _is_stalled: bool = False
    # This sums the longest wait of each turn since other processes' CPU use was last read.
    _waited_s: float = 0.0
    # Others' use of the cores can be told only over half a second, so the latest rounds await that.
    _suspects: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._last_cpu_use = CpuUse.now()

    @property
    def can_tell(self) -> bool:
        """Whether this system counts how long threads wait for a core."""
        return any(self.waits().by_thread_ms.values())

    @property
    def have_stalled(self) -> bool:
        """Whether other processes are known to have stalled a round."""
        return any(index in self.held_up and index not in self._suspects for index in self._stalled_rounds)

    def disturbed(self, rounds: int) -> list[int]:
        """Return which of the first `rounds` rounds are set aside.

        Those are all that were held up, if enough others are left. A long call seldom escapes a busy neighbour, so
        otherwise the rounds that were only slowed are kept, if there are enough of those.
        """
        if self._must_keep_slowed(rounds):
            return [index for index in self.held_up if index in self._stalled_rounds]
        return list(self.held_up)

    def waiting_share(self, shares_by_round: Sequence[float]) -> float:
        """Return the typical share of a workload's kept turns that its threads spent waiting; 0 if none was held up."""
        if not self._must_keep_slowed(len(shares_by_round)):
            return 0.0
        disturbed = self.disturbed(len(shares_by_round))
        kept = [index for index in range(len(shares_by_round)) if index not in disturbed]
        return median(shares_by_round[index] if index in self.held_up else 0.0 for index in kept)

    def _must_keep_slowed(self, rounds: int) -> bool:
        """Return whether there are enough rounds only if those that were slowed, but not stalled, are kept."""
        stalled = len(self._stalled_rounds & self.held_up.keys())
        return rounds - len(self.held_up) < FEWEST_ROUNDS <= rounds - stalled

    def waits(self) -> Waits:
        """Return the current counters, to be given to `turn_ended`."""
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
            self._stalled_rounds.add(index)
        self._is_held_up = self._is_stalled = False
        if self._last_cpu_use.age_s >= MIN_SPAN_S:
            self.settle()

    def settle(self) -> None:
        """Stop counting the latest rounds as held up if other processes ran too little to have caused the waits."""
        now = CpuUse.now()
        others_s = now.others_s_since(self._last_cpu_use)
        least_to_blame_s = max(LEAST_OTHERS_S, WAIT_SHARE * self._last_cpu_use.age_s, EXPLAINS * self._waited_s)
        if others_s < least_to_blame_s:
            for index in self._suspects:
                del self.held_up[index]
        self._suspects = []
        self._last_cpu_use = now
        self._waited_s = 0.0
