"""One job's audit, scores and gate, in sentences."""

from pipeline.core.results.formatting import number
from pipeline.core.results.result import UNCHANGED, Result
from pipeline.driver.report.figures import quality_metric, samples_of


def audit_words(result: Result) -> str | None:
    """Return what the three clocks read for the model and the matmuls, or None if the job had no timing audit."""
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
        error_sentence = (
            "A CPU call is over when it returns, so the naive timer is 0% off and there is no event figure."
        )
    else:
        model_error = figures["timing_audit.naive_error_percent"]
        matmul_error = figures["timing_audit.matmul.naive_error_percent"]
        error_sentence = f"The naive timer is {model_error:+.0f}% and {matmul_error:+.0f}% off."
    return f"Model: {clocks('timing_audit')}. {matmul}: {clocks('timing_audit.matmul')}. {error_sentence}"


def accuracy_words(result: Result) -> str | None:
    """Return a job's scores and its headline drop in a sentence or two, or None if it was not scored."""
    figures = result.figures
    headline = quality_metric([result])
    if headline is None:
        return None
    measured = [metric for metric in result.metrics if metric.name in figures]
    if headline.is_own:
        scores = []
        for metric in measured:
            reference = number(figures.get(f"reference.{metric.name}"))
            scores.append(f"{metric.label} {figures[metric.name]:.4g} (unoptimised {reference})")
        return f"Your evaluation: {', '.join(scores)}."
    samples = f"On {samples_of(result)}"
    name = headline.name
    if headline.is_relative:
        without_labels = "without labels and " if headline.is_share else ""
        shown = measured if headline.is_a_loss else [headline]
        scores = [metric.in_words(figures[metric.name]) for metric in shown if metric.is_relative]
        words = f"{samples}, {without_labels}against the unoptimised model: {', '.join(scores)}."
        for metric in (metric for metric in shown if not metric.is_relative):
            before = metric.format(figures[f"reference.{metric.name}"])
            words += f" Against the references: {metric.in_words(figures[metric.name])}, and the original {before}%."
        return words
    scores = [metric.in_words(figures[metric.name]) for metric in measured if not metric.is_relative]
    words = f"{samples}: {', '.join(scores)}"
    is_changed = result.speedup != UNCHANGED or "length_changes_answers" in result.facts
    if is_changed and f"{name}_drop" in figures:
        drop, low, high = (headline.format(figures[f"{name}_drop{end}"]) for end in ("", "_low", "_high"))
        before = headline.format(figures[f"reference.{name}"])
        direction = "drop" if headline.better == "higher" else "rise"
        points = " points" if headline.is_percent else ""
        words += f". The original's {headline.label} is {before}{headline.unit}, "
        words += f"so that is a {direction} of {drop}{points} ({low} to {high})"
    return f"{words}."


def gate_words(result: Result) -> str | None:
    """Return the gate's outcome and the change in latency, or None if the job had no baseline."""
    if result.gate is None:
        return None
    speedup = result.baseline_speedup
    if speedup is None:
        return (
            "The gate cannot tell, because the machine was too busy to time the two versions. Run it on a quieter one."
        )
    # Latency is the inverse of speed, so the ends of the interval swap.
    change, low, high = (1 / ratio - 1 for ratio in (speedup.estimate, speedup.high, speedup.low))
    tolerance = f"{100 * result.settings['baseline']['tolerance']:g}%"
    outcome = {
        "pass": f"The gate passes: a slow-down beyond {tolerance} is ruled out.",
        "regression": f"The gate fails: the model is slower than its baseline by more than {tolerance}.",
        "undecided": f"The gate cannot tell whether the slow-down passes {tolerance}; raise measure.max_seconds.",
    }[result.gate]
    return f"{outcome} Latency changed by {change:+.1%} ({low:+.1%} to {high:+.1%})."
