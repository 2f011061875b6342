"""The conversions that a search tries on a GPU, where half precision and launch overhead decide most."""

from collections.abc import Iterator
from itertools import islice

from pipeline.driver.search.scoring import finalists, new_trials
from pipeline.driver.search.space import Values
from pipeline.driver.search.trials import Trial, Trials


def gpu_conversions(trials: Trials, engines: list[Values]) -> Iterator[list[Trial]]:
    """`engines` are whole trials. Those that compile come last, since each takes up to minutes."""

    def of(*precisions: str, compiled: bool = False) -> list[Values]:
        return [e for e in engines if e["precision"] in precisions and (e["runtime"] == "compile") == compiled]

    yield from new_trials(trials, "exact conversions", of("default", "fp32"))
    yield from new_trials(trials, "narrow precisions", [*of("fp16"), *of("int8")])
    yield from finalists(trials)
    if _best(trials).get("precision") not in ("fp16", "int8"):  # the model may overflow in fp16
        mixed = [engine | {"autocast": True} for engine in of("fp16") if engine["runtime"] in ("eager", "cuda_graph")]
        yield from new_trials(trials, "wider precisions", [*of("bf16"), *mixed, *of("tf32")])
        yield from finalists(trials)

    best = _best(trials)
    precision = "fp16" if best.get("precision") == "int8" else best.get("precision", "default")
    compiling = of(precision, compiled=True) or [engine for engine in engines if engine["runtime"] == "compile"][:1]
    mixed_too = {"autocast": True} if best.get("autocast") else {}
    yield from new_trials(trials, "compile", [engine | mixed_too for engine in compiling])
    others = (t for t in trials.hopefuls() if t.values.get("runtime") in ("compile", "onnxruntime", "tensorrt"))
    yield from new_trials(trials, "CUDA graphs", [{**trial.values, "cuda_graph": True} for trial in islice(others, 2)])
    yield from finalists(trials)


def _best(trials: Trials) -> Values:
    return trials.leader.values if trials.leader else {}
