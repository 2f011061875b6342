"""Timing several workloads together, one device at a time, and comparing them."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import torch

from pipeline.core.results.interval import Interval
from pipeline.core.results.result import UNCHANGED, Speedup, Timing
from pipeline.core.settings.sections import MeasureSettings
from pipeline.core.stats.location import MIN_ROUNDS, quantile_interval, rate_interval
from pipeline.core.stats.paired import ratio_of_timings
from pipeline.core.stats.stopping import undisturbed
from pipeline.core.stats.verdict import judged, unpaired
from pipeline.measure.clocks import Call, Clock, clock_for
from pipeline.measure.disturbance import Disturbances, was_starved
from pipeline.measure.machine.host import CpuUse
from pipeline.measure.streams import Streams
from pipeline.scenarios.rounds.answers import as_answers
from pipeline.scenarios.rounds.rounds import TimingRecord, run_rounds
from pipeline.workload import Workload

# Workloads on another device than the final one get this share of the time budget.
OTHER_DEVICE_SHARE = 0.1
# After a call, an engine's threads spin for about 10 ms, on the cores that another engine then wants.
SPINNING_MS = 15.0


@dataclass
class Rounds:
    """The rounds of some workloads. The last workload is the one that the job is about."""

    workloads: Sequence[Workload]
    settings: MeasureSettings
    others_cpu_share: float | None = None
    _records: dict[Workload, TimingRecord] = field(default_factory=dict)
    _clocks: dict[torch.device, Clock] = field(default_factory=dict)
    _disturbances: dict[torch.device, Disturbances] = field(default_factory=lambda: defaultdict(Disturbances))
    # This has no seed. Were the order the same in each process, a quirk of it would pass for a result.
    _rng: random.Random = field(default_factory=random.Random)

    def run(self, headline: tuple[Workload, Workload] | None = None) -> None:
        """Take rounds on each device. Calling it again adds more rounds to those already taken."""
        main = self.workloads[-1].device
        # The main device goes last, so that what is measured afterwards finds it warm.
        devices = {workload.device for workload in self.workloads}
        for device in sorted(devices, key=lambda device: device == main):
            group = [self.record_of(workload) for workload in self.workloads if workload.device == device]
            # A shared record keeps its last place, so that the final workload's record stays last.
            records = list(dict.fromkeys(reversed(group)))[::-1]
            if device != main:
                brief = replace(self.settings, max_seconds=OTHER_DEVICE_SHARE * self.settings.max_seconds, min_calls=0)
                run_rounds(records, self.clock(device), brief, self._rng, self._disturbances[device])
                continue
            pair = (self.record_of(headline[0]), self.record_of(headline[1])) if headline else None
            before = CpuUse.now()
            run_rounds(records, self.clock(device), self.settings, self._rng, self._disturbances[device], pair)
            self.others_cpu_share = CpuUse.now().others_share_since(before)
        for record in self._records.values():
            if record.of_round:
                # What is measured afterwards gets a batch of the median length.
                with record.active():
                    record.call = record.of_round(0)[1]

    def record_of(self, workload: Workload) -> TimingRecord:
        """Return the workload's record, creating it on first use. Workloads that do the same work share one."""
        for known, record in self._records.items():
            if known.does_same_work_as(workload):
                return record
        lead_in_ms = SPINNING_MS if workload.device.type == "cpu" and self._any_has_own_threads(workload.device) else 0
        # The first call after a change of thread count starts threads and chooses kernels again.
        threads_change = len({other.flags.threads for other in self.workloads}) > 1
        with workload.active():
            of_round = _calls_by_round(workload) if workload.real_batches else None
            call = of_round(0)[1] if of_round else Streams(workload).bind(workload.inputs)
        # With real batches, the discarded call is what puts another length before the timed one.
        warms_caches = threads_change or (workload.lengths_vary and workload.device.type != "cpu")
        overlaps = workload.device.type != "cpu" or workload.streams > 1
        record = TimingRecord(call, workload.active, lead_in_ms, warms_caches, of_round, overlaps)
        record.warms_up_in_one_call = workload.device.type == "cpu" and workload.engine is None
        if workload.new_tokens:
            record = as_answers(record, workload)
        return self._records.setdefault(workload, record)

    def _any_has_own_threads(self, device: torch.device) -> bool:
        """Return whether any workload on the device runs in several streams, or in an engine's own threads."""
        on_device = [workload for workload in self.workloads if workload.device == device]
        return any(
            workload.streams > 1 or (workload.engine and workload.engine.has_own_threads) for workload in on_device
        )

    def clock(self, device: torch.device) -> Clock:
        """Return the clock that all workloads on the device share, so that both sides of a ratio are timed alike."""
        if device not in self._clocks:
            self._clocks[device] = clock_for(
                device,
                own_streams=self._any_has_own_threads(device),
                cold_cache=self.settings.cold_cache and device.type == "cuda",
            )
        return self._clocks[device]

    def timing(self, workload: Workload) -> Timing:
        """Return the workload's samples and estimates."""
        record = self.record_of(workload)
        clock = self.clock(workload.device)
        latency = quantile_interval(record.rounds_ms)
        calls = [call for turn in record.turns_ms for call in turn]
        bursts = record.bursts_ms
        disturbed = self._disturbed_rounds(workload)
        quiet_rounds = undisturbed(record.rounds_ms, disturbed)
        quiet_turns = undisturbed(record.turns_ms, disturbed)
        if bursts:
            quiet_calls = undisturbed(bursts, disturbed)
        else:
            quiet_calls = [call for turn in quiet_turns or () for call in turn]
        return Timing(
            device=str(workload.device),
            clock=clock.name,
            batch_size=workload.batch_size,
            streams=workload.streams,
            latency_ms=latency,
            throughput=rate_interval(bursts or calls, workload.batch_size),
            warmup_ms=record.warmup_ms,
            turns_ms=record.turns_ms,
            bursts_ms=bursts,
            lengths=record.lengths,
            new_tokens=workload.new_tokens,
            first_tokens_ms=record.first_tokens_ms,
            disturbed_rounds=disturbed,
            waiting_share=self._disturbances[workload.device].waiting_share(record.waiting_shares),
            undisturbed_latency_ms=quantile_interval(quiet_rounds) if quiet_rounds else None,
            undisturbed_throughput=rate_interval(quiet_calls, workload.batch_size) if quiet_calls else None,
        )

    def _disturbed_rounds(self, workload: Workload) -> list[int] | None:
        """Return the rounds that other processes disturbed, or None if this system cannot tell."""
        disturbances = self._disturbances[workload.device]
        rounds = len(self.record_of(workload).turns_ms)
        if disturbances.can_tell:
            return disturbances.disturbed(rounds)
        if workload.device.type == "cpu" and was_starved(self.others_cpu_share, torch.get_num_threads()):
            return list(range(rounds))
        return None

    def speedup(self, before: Workload, after: Workload) -> Speedup | None:
        """Return the speed-up per sample with its verdict, or None if the machine was too busy to tell.

        Workloads on two devices are unpaired.
        """
        if after.does_same_work_as(before):
            return UNCHANGED
        scale = after.batch_size * after.streams / (before.batch_size * before.streams)
        timings = self.timing(before), self.timing(after)
        if before.device == after.device:
            ratio = ratio_of_timings(*timings)
            return judged(ratio, self.settings.threshold, scale) if ratio else None
        if any(timing.was_too_busy for timing in timings):
            return None
        return unpaired(self._host_latency(before), self._host_latency(after), scale)

    def _host_latency(self, workload: Workload) -> Interval:
        """Return the latency on the host's clock, the only kind that two devices share."""
        record = self.record_of(workload)
        if self.clock(workload.device).name != "cuda_events":
            return quantile_interval(record.rounds_ms)
        clock = clock_for(workload.device, own_streams=True, cold_cache=self.settings.cold_cache)
        with workload.active():
            return quantile_interval([clock.time_ms(record.call) for _ in range(3 * MIN_ROUNDS)])


def _calls_by_round(workload: Workload) -> Callable[[int], tuple[int, Call]]:
    """Return a function that gives the length of a round's batch, or its pixels, and the call on that batch."""
    streams = Streams(workload)

    def of_round(round_index: int) -> tuple[int, Call]:
        inputs = workload.inputs_of_round(round_index)
        return math.prod(workload.sizes_of(inputs)), streams.bind(inputs)

    return of_round
