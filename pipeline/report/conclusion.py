"""What a sweep found, in a few sentences."""

from collections import Counter
from collections.abc import Sequence

from pipeline.analysis.candidates import Candidate, Limits, candidates, lasting_objections
from pipeline.analysis.cells import grouped, machine
from pipeline.analysis.recommend import Advice, recommend
from pipeline.digits import number
from pipeline.report.words import full_name, gate_words, speedup_words, which
from pipeline.result import Result

# A model that loses more accuracy than this is not offered as the fastest, unless all do.
NOTABLE_DROP = 1.0


def conclusion(results: Sequence[Result]) -> dict[str, list[str]]:
    """Sentences by machine. Those under "" concern the whole sweep."""
    done = [result for result in results if result.outcome == "done"]
    found = {name: _on_one_machine(here) for name, here in grouped(done, machine).items()}
    counts = Counter(result.outcome for result in results)
    general = [words + which([r], results) for r in done if (words := gate_words(r))]
    if lost := [f"{counts[outcome]} {outcome}" for outcome in ("failed", "skipped") if counts[outcome]]:
        general.append(f"Of {len(results)} jobs, {' and '.join(lost)}; the findings give the reasons.")
    about_all = {"": general} if general else {}
    return about_all | found if any(result.gate for result in done) else found | about_all


def _on_one_machine(results: list[Result]) -> list[str]:
    field = [c for c in candidates(results) if not any(lasting_objections(c, Limits()))]
    if not field:
        return ["No job here is fit to ship; see the findings and notes."]
    accurate = [c for c in field if _drop(c.result) <= NOTABLE_DROP] or field
    by_rate, by_latency = (recommend(accurate, Limits(), objective) for objective in ("throughput", "latency"))
    if len(field) == 1:
        sentences = [f"Measured: {_winner(by_rate)}"]
    elif by_rate.best is by_latency.best:
        sentences = [f"Highest throughput and lowest latency: {_winner(by_rate)}"]
    else:
        sentences = [f"Highest throughput: {_winner(by_rate)}", f"Lowest latency: {_winner(by_latency)}"]
    sentences += _largest_gain(accurate)
    if costly := [c.result for c in field if c not in accurate]:
        drops = sorted(map(_drop, costly))
        span = f"{drops[0]:.1f}" + (f" to {drops[-1]:.1f}" if drops[-1] - drops[0] >= 0.05 else "")
        sentences.append(
            f"Left out of this: {len(costly)} of the configurations, at a cost of {span} points of accuracy."
        )
    elif not any("eval_images" in r.figures or any(k.startswith("eval.") for k in r.figures) for r in results):
        sentences.append("Accuracy was not measured; data.eval adds it.")
    return sentences


def _drop(result: Result) -> float:
    """Without labels, the most that can have been lost."""
    return result.figures.get("top1_drop", 100 - result.figures.get("agreement", 100))


def _winner(advice: Advice) -> str:
    best = advice.best
    assert best
    rate, latency = number(best.throughput.estimate), number(best.median_ms.estimate)
    words = f"{full_name(best.result)}, with {rate} samples/s at {latency} ms a batch"
    if "top1" in best.result.figures:
        words += f" and {best.result.figures['top1']:.1f}% top-1"
    if len(advice.ties) == 1:
        return f"{words}. It ties with {full_name(advice.ties[0].result)}."
    return f"{words}. It ties with {len(advice.ties)} others." if advice.ties else f"{words}."


def _largest_gain(field: list[Candidate]) -> list[str]:
    compared = [(r.speedup, r) for c in field if (r := c.result).speedup and r.speedup.verdict != "unchanged"]
    if gains := [(speedup, result) for speedup, result in compared if speedup.verdict == "faster"]:
        speedup, result = max(gains, key=lambda gain: gain[0].estimate)
        return [
            f"Largest paired speed-up over the unoptimised model: {speedup_words(speedup)}, for {full_name(result)}."
        ]
    return ["No optimisation measured faster than the unoptimised model at the same batch size."] if compared else []
