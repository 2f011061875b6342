"""Figures and results in words, the same in every kind of output."""

from collections.abc import Sequence

from pipeline.analysis.cells import cell_of, grouped, varying
from pipeline.results.formatting import number
from pipeline.results.interval import Interval
from pipeline.results.metrics import OWN, QUALITY, Metric, metric_named
from pipeline.results.result import Result, Speedup
from pipeline.settings import Settings

MAX_NAMES = 6
# What a reader must know of a configuration, beside its batch size and runtime, if it is not at its default.
_TELLING_KEYS = (
    *("precision", "quantization", "int8.ranges", "int8.float_share", "channels_last", "streams"),
    *("autocast", "compile_mode", "cuda_graph"),
    *("prune", "prune_method", "recovery", "length", "cudnn_benchmark", "rate", "latency_limit_ms"),
)
# Keys whose values explain themselves.
_BARE_KEYS = (
    "model",
    "weights",
    "weights_key",
    "prune_method",
    "recovery",
    "runtime",
    "precision",
    "quantization",
    "device",
)
_UNSAID = (
    "prune_method=magnitude",
    "recovery=none",
    "precision=default",
    "quantization=static",
    "channels_last=false",
    "autocast=false",
    "compile_mode=default",
    "cuda_graph=false",
    "screening=true",
)
_DEFAULTS = cell_of(Settings().plain())


def speedup_words(speedup: Speedup | None) -> str:
    """The speed-up with its interval, or a dash if nothing changed."""
    if speedup is None or speedup.verdict == "unchanged":
        return "–"
    return ratio_words(speedup)


def ratio_words(ratio: Interval) -> str:
    """Such as `1.25× (1.21–1.30)`."""
    digits = 2 if ratio.high < 10 else 1 if ratio.high < 100 else 0
    return f"{ratio.estimate:.{digits}f}× ({ratio.low:.{digits}f}–{ratio.high:.{digits}f})"


def adjusted_ms(result: Result) -> float:
    """The adjusted latency, which only the results of `Standings` have."""
    return result.figures["adjusted.latency_ms"]


def adjusted_rate(result: Result) -> float:
    """The adjusted throughput, which only the results of `Standings` have."""
    return result.figures["adjusted.throughput"]


def machine(result: Result) -> str:
    """The name that `Standings` gave its machine; empty for a job that died before it said where it ran."""
    return result.facts.get("machine", "")


def full_name(result: Result) -> str:
    """The job's name, without the keys that are at their usual values."""
    return without_defaults(result.name)


def without_defaults(name: str) -> str:
    """A job's name without the keys that need no saying."""
    words = name.split(" ")
    unsaid = (*_UNSAID, "prune=0") if "runtime=" in name else _UNSAID
    return " ".join([word for word in words if word not in unsaid] or words)


def short_name(result: Result) -> str:
    """The job's name without its batch size, and with bare values where they explain themselves."""
    return _short(result.name)


def _short(name: str) -> str:
    def bare(word: str) -> str:
        key, _, value = word.partition("=")
        return value if key in _BARE_KEYS and value not in ("default", "none") else word.removesuffix("=true")

    said, given = (
        [w for w in text.split(" ") if not w.startswith("batch_size=")] for text in (without_defaults(name), name)
    )
    return " ".join(map(bare, said or [word for word in given if word != "screening=true"]))


def label(result: Result) -> str:
    """The name in as few words as will do, for tables and charts."""
    return brief(result.name)


def brief(name: str) -> str:
    """A job's name as `label` gives it."""
    batch = [word.replace("_size=", " ") for word in name.split(" ") if word.startswith("batch_size=")]
    return ", ".join(filter(None, [*batch, _short(name)]))


def shared_settings(results: Sequence[Result]) -> list[str]:
    """As `key=value`, what all of them have in common, and their names therefore leave out."""
    cells = [cell_of(result.settings) for result in results]
    first, named = cells[0], {*varying(cells), *(word.partition("=")[0] for word in results[0].name.split(" "))}
    keys = ["batch_size", "runtime", *(key for key in _TELLING_KEYS if first.get(key) != _DEFAULTS.get(key))]
    return [f"{key}={first[key]}" for key in keys if key in first and key not in named]


def reference_words(results: Sequence[Result]) -> list[str]:
    """What each unoptimised model scores; nothing where it is itself the yardstick."""
    if (metric := quality_metric(results)) is None or metric.is_relative:
        return []
    key = f"reference.{metric.name}"
    scores = grouped((r for r in results if key in r.figures), lambda result: metric.in_words(result.figures[key]))
    said = []
    for score, (first, *_) in scores.items():
        samples = f" on {first.figures['eval_images']:,.0f} samples" if "eval_images" in first.figures else ""
        said.append(f"The unoptimised model has {score}{samples}{f' [{full_name(first)}]' * (len(scores) > 1)}.")
    return said


def context_words(results: Sequence[Result]) -> list[str]:
    """What a table of these jobs does not show: their shared settings, and the unoptimised model's score."""
    shared = shared_settings(results)
    return [*([f"All have {' '.join(shared)}."] if shared else []), *reference_words(results)[:MAX_NAMES]]


def unfinished_jobs(results: Sequence[Result]) -> list[tuple[str, str, str]]:
    """Failed and skipped jobs, each reason said once for a machine: the outcome, the reason, and which jobs."""
    lost = grouped((r for r in results if r.outcome != "done"), lambda r: (r.outcome, str(r.reason), machine(r)))
    said = []
    for (outcome, reason, _), alike in lost.items():
        names = "; ".join(map(full_name, alike[:MAX_NAMES])) + (f"; {len(alike)} in all" if alike[MAX_NAMES:] else "")
        said.append((str(outcome), reason, f" [{names}{_where(alike[0], results)}]"))
    return said


def _where(result: Result, among: Sequence[Result]) -> str:
    is_needed = machine(result) and any(machine(other) not in ("", machine(result)) for other in among)
    return f", on {machine(result)}" if is_needed else ""


def audit_words(result: Result) -> str | None:
    """What the three clocks read for the model and the matmuls. None without an audit."""
    figures = result.figures
    if "timing_audit.naive_ms" not in figures:
        return None

    def clocks(prefix: str) -> str:
        names = {"naive_ms": "naive", "synchronized_ms": "synchronized", "event_ms": "events"}
        times = [
            f"{word} {number(figures[f'{prefix}.{key}'])}"
            for key, word in names.items()
            if f"{prefix}.{key}" in figures
        ]
        return f"{', '.join(times)} ms"

    matmul = f"{figures['timing_audit.matmul.size']:.0f}² {result.facts['timing_audit.matmul.dtype']} matmuls"
    if result.final.device == "cpu":
        off = "A CPU call is over when it returns, so the naive timer is 0% off and there is no event figure."
    else:
        errors = (figures[f"timing_audit.{part}naive_error_percent"] for part in ("", "matmul."))
        off = "The naive timer is {:+.0f}% and {:+.0f}% off.".format(*errors)
    return f"Model: {clocks('timing_audit')}. {matmul}: {clocks('timing_audit.matmul')}. {off}"


def remarks(results: Sequence[Result]) -> list[tuple[str, str, list[Result]]]:
    """Findings and notes, each said once for a machine: its kind, its words, and the results that it concerns."""
    said: dict[tuple[str, str], tuple[str, str, list[Result]]] = {}
    for result in results:
        for finding in result.findings:
            said.setdefault((machine(result), finding.name), ("finding", finding.message, []))[2].append(result)
        for note in result.notes:
            said.setdefault((machine(result), note), ("note", note, []))[2].append(result)
    return list(said.values())


def which(some: Sequence[Result], of: Sequence[Result]) -> str:
    """Which jobs a remark concerns, in brackets. It names the first, since a finding's figures are that job's."""
    if len(of) == 1:
        return ""
    return f" [{full_name(some[0])}{f' and {len(some) - 1} more' if len(some) > 1 else ''}{_where(some[0], of)}]"


def quality_metric(results: Sequence[Result]) -> Metric | None:
    """The one metric of quality that a table has room for: a headline one, or else the user's first."""
    names = dict.fromkeys(name for result in results for name in result.figures)
    headline = [metric for metric in QUALITY if metric.is_headline and metric.name in names]
    return next(iter(headline or [metric_named(name) for name in names if name.startswith(OWN)]), None)


def quality_words(result: Result, metric: Metric) -> str:
    """A table's cell: the value, or a dash."""
    return metric.format(result.figures.get(metric.name))


def accuracy_words(result: Result) -> str | None:
    """A single job's scores and its headline drop, in a sentence or two. None if it was not scored."""
    figures, headline = result.figures, quality_metric([result])
    if headline is None:
        return None
    if headline.is_own:
        own = [metric_named(name) for name in figures if name.startswith(OWN)]
        scores = (
            f"{m.label} {figures[m.name]:.4g} (unoptimised {number(figures.get(f'reference.{m.name}'))})" for m in own
        )
        return f"Your evaluation: {', '.join(scores)}."
    samples, name = f"On {figures['eval_images']:,.0f} samples", headline.name
    if headline.is_relative:
        samples += " without labels" if headline.is_share else ""
        return f"{samples}, against the unoptimised model: {headline.in_words(figures[name])}."
    scores = (m.in_words(figures[m.name]) for m in QUALITY if m.name in figures and not m.is_relative)
    words = f"{samples}: {', '.join(scores)}"
    if result.speedup and (result.speedup.verdict != "unchanged" or "length_changes_answers" in result.facts):
        drop, low, high = (headline.format(figures[f"{name}_drop{end}"]) for end in ("", "_low", "_high"))
        before, worse = headline.format(figures[f"reference.{name}"]), "drop" if headline.better == "higher" else "rise"
        words += f". From {before}% that is a {worse} of {drop} points ({low} to {high})"
    return f"{words}."


def gate_words(result: Result) -> str | None:
    """The gate's outcome and the change in latency. None without a baseline."""
    if (speedup := result.baseline_speedup) is None:
        return None
    change, low, high = (1 / ratio - 1 for ratio in (speedup.estimate, speedup.high, speedup.low))
    tolerance = f"{100 * result.settings['baseline']['tolerance']:g}%"
    outcome = {
        "pass": f"The gate passes: a slow-down beyond {tolerance} is ruled out.",
        "regression": f"The gate fails: the model is slower than its baseline by more than {tolerance}.",
        "undecided": f"The gate cannot tell whether the slow-down passes {tolerance}; raise measure.max_seconds.",
    }[result.gate or "undecided"]
    return f"{outcome} Latency changed by {change:+.1%} ({low:+.1%} to {high:+.1%})."
