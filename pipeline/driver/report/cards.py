"""The top of the page: what to ship on a machine, with its figures and doubts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from pipeline.core.results.formatting import number
from pipeline.core.results.interval import Interval
from pipeline.core.results.result import Result
from pipeline.core.settings.keys import Affects
from pipeline.core.settings.values import key_named
from pipeline.driver.analysis.tokens import TokenTimes
from pipeline.driver.decision.limits import Limits
from pipeline.driver.decision.record import Judgement, MachineDecision
from pipeline.driver.report.answer import (
    answer,
    certainty,
    doubts,
    drop_span_words,
    gain_words,
    lowest_latency,
    name_of,
    score_words,
)
from pipeline.driver.report.decided import Decided
from pipeline.driver.report.figures import capitalised, ratio_words
from pipeline.driver.report.load import headroom_words, streams_words
from pipeline.driver.report.names import shared_settings
from pipeline.driver.report.sentences import amount_words, why_words

# Such a function returns the command line that exports a job.
ExportCommand = Callable[[Result], str]


@dataclass(frozen=True)
class Tile:
    """One figure of the answer."""

    title: str
    value: str
    detail: str


@dataclass(frozen=True, kw_only=True)
class Card:
    """The answer for one machine. If it has no tiles, there is nothing to ship, and the headline says why."""

    machine: str
    headline: str
    # These are the winner's settings that its name leaves out.
    settings: Sequence[str] = ()
    tiles: Sequence[Tile] = ()
    certainty: str = ""
    doubts: Sequence[str] = ()
    command: str = ""
    notes: Sequence[str] = ()
    ties: Sequence[str] = ()
    left_out: Sequence[str] = ()


def card_of(decided: Decided, on: MachineDecision, export_command: ExportCommand) -> Card:
    """Return the answer that the terminal prints, laid out to be seen at a glance."""
    limits = decided.decision.limits
    winner = on.winner
    left_out = [f"{name_of(job)}: {why_words(job)}." for job in on.jobs if job.status in ("rejected", "unmeasured")]
    if winner is None:
        return Card(machine=on.machine, headline=answer(on, limits), doubts=doubts(on), left_out=left_out)
    result = decided.result(winner.result_id)
    how_sure = certainty(on)
    settings = shared_settings([replace(result, name=winner.name)])
    if "threads=" not in winner.name and result.settings["threads"]:
        settings.append(f"threads={result.settings['threads']}")
    speed_tiles = _load_tiles(winner, limits) if winner.load else _speed_tiles(winner, on, limits)
    ties = [name_of(job) for job in on.jobs if job.status == "tie"]
    return Card(
        machine=on.machine,
        headline=f"Ship {name_of(winner)}",
        settings=[word for word in settings if key_named(word.partition("=")[0]).affects is not Affects.LOAD],
        tiles=[speed_tiles[0], _loss_tile(winner), *speed_tiles[1:]],
        certainty=f"{how_sure[0].upper()}{how_sure[1:]}.",
        doubts=doubts(on),
        command=export_command(result),
        notes=[*result.notes, *lowest_latency(on)],
        ties=ties if len(ties) > 1 else [],
        left_out=left_out,
    )


def span_words(figure: Interval) -> str:
    """Return an interval's two ends, joined by a dash."""
    return f"{number(figure.low)}–{number(figure.high)}"


def _speed_tiles(winner: Judgement, on: MachineDecision, limits: Limits) -> list[Tile]:
    """Return the tiles of the winner's speed-up, throughput and latency."""
    if on.gain:
        ratio, _, span = ratio_words(on.gain.ratio).partition(" ")
        speedup = Tile("Speed-up", ratio, f"{span} {gain_words(on, limits)}")
    elif winner.is_original:
        speedup = Tile("Speed-up", "none", "this is the unoptimised model")
    else:
        speedup = Tile("Speed-up", "unknown", "it was timed without the unoptimised model")
    throughput = winner.throughput
    latency = winner.latency_ms
    assert throughput and latency
    if winner.tokens:
        return [speedup, *_token_tiles(winner.tokens, winner.is_original)]
    return [
        speedup,
        Tile("Throughput", f"{number(throughput.estimate)}/s", f"{span_words(throughput)} samples/s"),
        Tile("Latency", f"{number(latency.estimate)} ms", f"{span_words(latency)} ms per batch"),
    ]


def _token_tiles(tokens: TokenTimes, is_original: bool) -> list[Tile]:
    """Return the tiles of the time to the first token, and of the time for each later one."""
    parts = (
        ("First token", tokens.first_token_ms, tokens.first_token_speedup),
        ("Each later token", tokens.token_ms, tokens.token_speedup),
    )
    tiles = []
    for title, time_ms, gain in parts:
        if time_ms:
            detail = f"{ratio_words(gain)} as fast" if gain and not is_original else f"{span_words(time_ms)} ms"
            tiles.append(Tile(title, f"{number(time_ms.estimate)} ms", detail))
    return tiles


def _load_tiles(winner: Judgement, limits: Limits) -> list[Tile]:
    """Return the tiles of a winner under load: its p99 latency, its highest rate and its largest batch."""
    load = winner.load
    limit_ms = limits.max_latency_ms
    assert load and load.run and load.highest_rate
    limit = f"; the limit is {limit_ms:g} ms" if limit_ms else ""
    headroom = f", {headroom_words(load, limits)}" if load.headroom else ""
    highest_rate = f"{'≥ ' if load.never_missed else ''}{number(load.highest_rate.estimate)}/s"
    at_rate = f"at {number(load.run.rate)} requests/s{limit}"
    return [
        Tile("99% finish within", f"{number(load.run.latency_p99_ms)} ms", at_rate),
        Tile("Highest rate" if limit_ms else "Capacity", highest_rate, span_words(load.highest_rate) + headroom),
        Tile("Largest batch", str(winner.batch_size), f"in {streams_words(winner.streams)}"),
    ]


def _loss_tile(winner: Judgement) -> Tile:
    """Return the tile of the winner's loss, which shows the headline score that lost most."""
    loss = winner.loss
    if loss.is_exact:
        why = "its outputs match within rounding" if loss.changes else "the model is unchanged"
        score = f"; {score_words(loss.accuracy)}" if loss.accuracy else ""
        return Tile("Loss", "none", why + score)
    if not loss.headline:
        return Tile("Loss", "unknown", "its accuracy was not measured")
    worst = max(loss.headline, key=lambda score: score.points_lost)
    metric = worst.kind
    if metric.is_a_loss:
        return Tile(capitalised(metric.label), f"{metric.format(worst.after)}%", drop_span_words(worst))
    size = amount_words(worst, worst.drop.estimate)
    values = f"from {metric.format(worst.before)}{metric.unit} to {metric.format(worst.after)}{metric.unit}"
    return Tile(
        f"Loss of {metric.label}",
        f"{size} points" if metric.is_percent else size,
        f"{drop_span_words(worst)}; {values}",
    )
