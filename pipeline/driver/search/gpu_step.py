"""The conversions that a search tries on a GPU, where half precision and launch overhead decide most."""

from collections.abc import Iterator
from itertools import islice

from pipeline.driver.search.scoring import new_trials, trials_to_score
from pipeline.driver.search.space import Values
from pipeline.driver.search.trials import Trial, Trials


def gpu_conversions(trials: Trials, engines: list[Values]) -> Iterator[list[Trial]]:
    """Yield the trials that convert the model for a GPU. Each of `engines` holds all the values of a trial.

    The engines that compile come late, since each can take minutes.
    """

    def engines_in(*precisions: str, compiled: bool = False) -> list[Values]:
        return [
            engine
            for engine in engines
            if engine["precision"] in precisions and (engine["runtime"] == "compile") == compiled
        ]

    yield from new_trials(trials, "exact conversions", engines_in("default", "fp32"))
    yield from new_trials(trials, "narrow precisions", [*engines_in("fp16"), *engines_in("int8")])
    yield from trials_to_score(trials)
    # If neither of those leads, the model may overflow in fp16.
    if _leader_values(trials).get("precision") not in ("fp16", "int8"):
        in_pytorch = [engine for engine in engines_in("fp16") if engine["runtime"] in ("eager", "cuda_graph")]
        mixed = [engine | {"autocast": True} for engine in in_pytorch]
        yield from new_trials(trials, "wider precisions", [*engines_in("bf16"), *mixed, *engines_in("tf32")])
        yield from trials_to_score(trials)

    best = _leader_values(trials)
    precision = "fp16" if best.get("precision") == "int8" else best.get("precision", "default")
    compiling = engines_in(precision, compiled=True)
    if not compiling:
        compiling = [engine for engine in engines if engine["runtime"] == "compile"][:1]
    autocast = {"autocast": True} if best.get("autocast") else {}
    yield from new_trials(trials, "compile", [engine | autocast for engine in compiling])

    graph_runtimes = ("compile", "onnxruntime", "tensorrt")
    capturable = (trial for trial in trials.promising() if trial.values.get("runtime") in graph_runtimes)
    with_graphs = [{**trial.values, "cuda_graph": True} for trial in islice(capturable, 2)]
    yield from new_trials(trials, "CUDA graphs", with_graphs)
    yield from trials_to_score(trials)


def _leader_values(trials: Trials) -> Values:
    return trials.leader.values if trials.leader else {}
