"""One job's audit, scores and gate, in sentences."""

from pipeline.core.results.formatting import number
from pipeline.core.results.result import UNCHANGED, Result
from pipeline.driver.report.figures import quality_metric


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


def accuracy_words(result: Result) -> str | None:
    """A single job's scores and its headline drop, in a sentence or two. None if it was not scored."""
    figures, headline = result.figures, quality_metric([result])
    if headline is None:
        return None
    if headline.is_own:
        own = [metric for metric in result.metrics if metric.name in figures]
        scores = (
            f"{m.label} {figures[m.name]:.4g} (unoptimised {number(figures.get(f'reference.{m.name}'))})" for m in own
        )
        return f"Your evaluation: {', '.join(scores)}."
    samples, name = f"On {figures['eval_images']:,.0f} samples", headline.name
    if headline.is_relative:
        samples += " without labels" if headline.is_share else ""
        return f"{samples}, against the unoptimised model: {headline.in_words(figures[name])}."
    scores = (m.in_words(figures[m.name]) for m in result.metrics if m.name in figures and not m.is_relative)
    words = f"{samples}: {', '.join(scores)}"
    is_changed = result.speedup != UNCHANGED or "length_changes_answers" in result.facts
    if is_changed and f"{name}_drop" in figures:
        drop, low, high = (headline.format(figures[f"{name}_drop{end}"]) for end in ("", "_low", "_high"))
        before, worse = headline.format(figures[f"reference.{name}"]), "drop" if headline.better == "higher" else "rise"
        points = " points" if headline.is_percent else ""
        words += f". From {before}{headline.unit} that is a {worse} of {drop}{points} ({low} to {high})"
    return f"{words}."


def gate_words(result: Result) -> str | None:
    """The gate's outcome and the change in latency. None without a baseline."""
    if result.gate is None:
        return None
    if (speedup := result.baseline_speedup) is None:
        return (
            "The gate cannot tell, because the machine was too busy to time the two versions. Run it on a quieter one."
        )
    change, low, high = (1 / ratio - 1 for ratio in (speedup.estimate, speedup.high, speedup.low))
    tolerance = f"{100 * result.settings['baseline']['tolerance']:g}%"
    outcome = {
        "pass": f"The gate passes: a slow-down beyond {tolerance} is ruled out.",
        "regression": f"The gate fails: the model is slower than its baseline by more than {tolerance}.",
        "undecided": f"The gate cannot tell whether the slow-down passes {tolerance}; raise measure.max_seconds.",
    }[result.gate]
    return f"{outcome} Latency changed by {change:+.1%} ({low:+.1%} to {high:+.1%})."
