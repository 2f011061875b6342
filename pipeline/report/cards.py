"""The top of the page: what to ship on a machine, with its figures and doubts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pipeline.analysis.candidates import Candidate
from pipeline.analysis.load import deciding_run
from pipeline.analysis.loss import Drop
from pipeline.report.answer import answer, caveats, certainty, gain_of, name_of, named
from pipeline.report.conclusion import default_answer, lowest_latency
from pipeline.report.decision import Decision
from pipeline.report.names import shared_settings
from pipeline.report.search import search_sentences
from pipeline.results.formatting import number
from pipeline.results.interval import Interval
from pipeline.results.metrics import metric_named
from pipeline.results.result import Result
from pipeline.settings.schema import LOAD_KEYS

# From a job to the command that exports it.
ExportCommand = Callable[[Result], str]


@dataclass(frozen=True)
class Tile:
    """One figure of the answer."""

    title: str
    value: str
    detail: str


@dataclass(frozen=True, kw_only=True)
class Card:
    """Without tiles there is nothing to ship, and the headline says why."""

    machine: str
    headline: str
    settings: Sequence[str] = ()  # those that its name leaves out
    tiles: Sequence[Tile] = ()
    certainty: str = ""
    doubts: Sequence[str] = ()
    command: str = ""
    notes: Sequence[str] = ()
    ties: Sequence[str] = ()
    left_out: Sequence[str] = ()


def card_of(decision: Decision, export_command: ExportCommand) -> Card:
    """The advice that `recommend` prints, laid out to be seen at a glance."""
    advice, best = decision.advice, decision.advice.best
    said = search_sentences(decision.search) if decision.search else caveats(advice)
    doubts = [sentence for sentence in said if sentence != answer(advice)]
    left_out = [
        f"{name_of(one.candidate)}: {one.reason}." for one in decision.alternatives if one.status == "cannot ship"
    ]
    if best is None or advice.shipped is None or advice.warning:
        headline = answer(advice) if decision.search else default_answer(advice)
        return Card(machine=decision.machine, headline=headline, doubts=doubts, left_out=left_out)
    speed = _load_tiles(decision, best) if decision.is_under_load else _speed_tiles(decision, best)
    sure = certainty(advice, best)
    return Card(
        machine=decision.machine,
        headline=f"Ship {name_of(best)}",
        settings=[
            *(word for word in shared_settings([named(best)]) if word.partition("=")[0] not in LOAD_KEYS),
            *([f"threads={n}"] if "threads=" not in best.name and (n := best.result.settings["threads"]) else []),
        ],
        tiles=[speed[0], _loss_tile(best), *speed[1:]],
        certainty=f"{sure[0].upper()}{sure[1:]}.",
        doubts=doubts,
        command=export_command(advice.shipped),
        notes=[*best.result.notes, *lowest_latency(decision)],
        ties=list(map(name_of, advice.ties)) if len(advice.ties) > 1 else [],
        left_out=left_out,
    )


def span_words(figure: Interval) -> str:
    """An interval's two ends."""
    return f"{number(figure.low)}–{number(figure.high)}"


def _speed_tiles(decision: Decision, best: Candidate) -> list[Tile]:
    speedup = Tile("Speed-up", "none", "this is the unoptimised model")
    if gain := gain_of(decision.advice, best):
        speedup = Tile("Speed-up", f"{number(gain[0].estimate)}×", f"{span_words(gain[0])}× {gain[1]}")
    elif not best.is_unoptimised:
        speedup = Tile("Speed-up", "unknown", "it was timed without the unoptimised model")
    return [
        speedup,
        Tile("Throughput", f"{number(best.throughput.estimate)}/s", f"{span_words(best.throughput)} samples/s"),
        Tile("Latency", f"{number(best.latency_ms.estimate)} ms", f"{span_words(best.latency_ms)} ms per batch"),
    ]


def _load_tiles(decision: Decision, best: Candidate) -> list[Tile]:
    rate, limit_ms, final = decision.advice.limits.rate, decision.advice.limits.max_latency_ms, best.result.final
    run, most = rate and deciding_run(best.serving, rate, limit_ms), decision.alternatives[0].speed
    assert run and most
    limit = f"; the limit is {limit_ms:g} ms" if limit_ms else ""
    headroom = f", a headroom of {most.estimate / rate:.1f}× over {rate:g}/s" if isinstance(rate, int | float) else ""
    return [
        Tile("99% finish within", f"{number(run.latency_p99_ms)} ms", f"at {number(run.rate)} requests/s{limit}"),
        Tile("Highest rate" if limit_ms else "Capacity", f"{number(most.estimate)}/s", span_words(most) + headroom),
        Tile("Largest batch", str(final.batch_size), f"in {final.streams} stream{'s' * (final.streams > 1)}"),
    ]


def _loss_tile(best: Candidate) -> Tile:
    loss = best.loss
    if not loss.changes or loss.is_exact:
        why = "its outputs match within rounding" if loss.changes else "the model is unchanged"
        score = f"; {metric_named(loss.accuracy.metric).in_words(loss.accuracy.after)}" if loss.accuracy else ""
        return Tile("Loss", "none", why + score)
    if not loss.headline:
        return Tile("Loss", "unknown", "its accuracy was not measured")
    worst = max(loss.headline, key=lambda drop: drop.points)
    metric = metric_named(worst.metric)
    size = f"{worst.amount.estimate:z.3g}" if worst.is_own else f"{worst.amount.estimate:z.{metric.digits}f} points"
    return Tile(f"Loss of {metric.label}", size, _drop_detail(worst))


def _drop_detail(drop: Drop) -> str:
    metric = metric_named(drop.metric)
    digits = "z.3g" if drop.is_own else f"z.{metric.digits}f"
    sure = (
        f"{drop.amount.low:{digits}} to {drop.amount.high:{digits}} on {drop.samples:,} samples"
        if drop.samples
        else "no interval"
    )
    return f"{sure}; from {metric.format(drop.before)}{metric.unit} to {metric.format(drop.after)}{metric.unit}"
