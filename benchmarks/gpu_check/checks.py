"""The checks. Each returns what it saw, raises Unsupported to be skipped, and raises anything else to fail."""

import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from pipeline import Result, Settings, Unsupported
from pipeline.core.settings.sections import DataSettings, MeasureSettings
from pipeline.driver.processes.workers import call_in_worker
from pipeline.driver.study.jobs import Job, run_job
from pipeline.export.folder import write_checked_model

HERE = Path(__file__).parent
TIMEOUT_S = 240
IMAGES = DataSettings(eval="model.py:images", calibration="model.py:training_images")
TEXT = {
    "model": "model.py:Text",
    "weights": None,
    "inputs": "model.py:ids",
    "data": DataSettings(eval="model.py:texts"),
}
FP16, TWO_OF_FOUR = {"precision": "fp16"}, {"prune": 0.5, "prune_method": "2of4", "precision": "fp16"}
ENGINES = [
    {},
    FP16,
    {"precision": "bf16", "autocast": True},
    {"precision": "tf32", "streams": 2},
    {"runtime": "cuda_graph"},
    {"runtime": "compile", "cuda_graph": True, **FP16},
    {"runtime": "sparse", "prune": 0.3},
    {"runtime": "sparse", **TWO_OF_FOUR},
    {"runtime": "onnxruntime", "precision": "fp32"},
    {"runtime": "onnxruntime", "cuda_graph": True, **FP16},
    {"runtime": "tensorrt", "cuda_graph": True, **FP16},
    {"runtime": "tensorrt", "precision": "int8"},
]
MORE_ENGINES = [
    {"runtime": "cuda_graph", "streams": 2},
    {"runtime": "compile", "compile_mode": "max-autotune", "autocast": True, **FP16},
    {"runtime": "tensorrt", "precision": "bf16", "streams": 2},
    {"runtime": "tensorrt", **TWO_OF_FOUR},
]
SERVER = {"scenario": "server", "rate": 200.0, "latency_limit_ms": 200.0, "streams": 2}


class Checks:
    """`folder` is where they work. All that a check's processes print goes to `log`."""

    def __init__(self, device: str, folder: Path) -> None:
        self.device, self.folder, self.log, self._done = device, folder, folder / "job.log", list[Result]()
        self._call = partial(call_in_worker, log=self.log, timeout_seconds=TIMEOUT_S)

    def core(self) -> Iterator[tuple[str, Callable[[], str]]]:
        yield "the machine", self.machine
        yield "latency against torch.utils.benchmark", self.peer
        yield "a model to try", self.train
        for keys in ENGINES:
            yield self._named_engine(keys)
        yield "a race", self.race
        yield "fine-tuning", self.finetune
        yield "real lengths, in PyTorch", partial(self.lengths, **FP16)
        yield "real lengths, in ONNX Runtime", partial(self.lengths, runtime="onnxruntime")
        yield "a server", partial(self.server, **SERVER)
        yield "generation, in PyTorch", partial(self.task, "llama", "perplexity_rise", max_new_tokens=8, **FP16)
        yield "tagging", partial(self.task, "tagger", "quality", **FP16)
        yield "detection", partial(self.task, "yolos", "quality", precision="fp32")

    def more(self) -> Iterator[tuple[str, Callable[[], str]]]:
        for keys in MORE_ENGINES:
            yield self._named_engine(keys)
        for runtime in ("compile", "onnxruntime", "ctranslate2"):
            keys = {"runtime": runtime, "max_new_tokens": 8}
            yield f"generation, in {runtime}", partial(self.task, "llama", "perplexity_rise", **keys)
        yield (
            "the tests in tests/gpu",
            partial(self.command, "pytest", "pytest", "-q", "-m", "gpu", HERE.parents[1] / "tests/gpu"),
        )
        keys = (f"device={self.device}", "batch_size=1,32", "prune=0,0.6", "measure=quick", "tracking.enabled=false")
        yield "the main sweep", partial(self.command, "hydra", "pipeline", "-m", *keys)

    def _named_engine(self, keys: dict) -> tuple[str, Callable[[], str]]:
        words = " ".join(f"{key}={value}".lower() for key, value in keys.items())
        return f"job and export: {words or 'as it is'}", partial(self.engine, **keys)

    def machine(self) -> str:
        found = self._call("pipeline.worker.doctor:check_machine", self.device)
        engines = {name: engine["detail"] for name, engine in found["engines"].items()}
        facts = {key: value for key, value in found["hardware"].items() if key != "host"} | found["versions"]
        return "; ".join(f"{key} {value}" for key, value in (facts | engines).items())

    def peer(self) -> str:
        ours, theirs, clock = self._call("benchmarks.gpu_check.peer:latencies_ms", self.device)
        seen = f"{ours:.3f} ms by {clock}, against {theirs:.3f} ms: {ours / theirs - 1:+.1%}"
        assert abs(ours / theirs - 1) <= 0.03, f"{seen}, and 3% is allowed"
        return seen

    def train(self) -> str:
        shutil.copy(HERE / "model.py", self.folder)
        self._call("benchmarks.gpu_check.model:train", self.folder / "net.pt")
        return "trained on the CPU"

    def engine(self, **keys) -> str:
        result = self._job(**keys)
        top1, precision = result.figures["top1"], result.facts.get("runtime.precision", "default")
        assert top1 >= 95 or "prune" in keys, f"top-1 is {top1:.1f}, and the model's own is near 100"
        assert precision == keys.get("precision", precision), f"it ran in {precision}"
        assert ("runtime.cuda_graph" in result.facts) >= keys.get("cuda_graph", False), "no graph was replayed"
        self._done.append(result)
        return f"{self._exported(result)}; top-1 {top1:.1f}"

    def race(self) -> str:
        entrants = list({result.settings["runtime"]: result for result in self._done}.values())
        entrants = [result for result in entrants if result.settings["runtime"] != "compile"][:4]
        if len(entrants) < 2:
            raise Unsupported("Fewer than two engines ran.")
        timings = self._call("pipeline.worker.race:time_together", entrants, 0)
        pairs = zip(entrants, timings, strict=True)
        return ", ".join(f"{r.settings['runtime']} {t.latency_ms.estimate:.3g} ms" for r, t in pairs)

    def finetune(self) -> str:
        stage = Settings().stage
        stage["pruning"]["finetune"] = {"max_steps": 30, "max_seconds": 30}
        figures = self._job(prune=0.6, prune_method="channels", recovery="finetune", stage=stage).figures
        assert figures["top1"] >= 90, f"top-1 is {figures['top1']:.1f}"
        return f"top-1 {figures['top1']:.1f} after {figures['recovery.steps']:.0f} steps"

    def lengths(self, **keys) -> str:
        result = self._job(**TEXT, **keys)
        assert len(set(result.final.lengths)) > 1, "it was timed at one length"
        return self._exported(result)

    def task(self, name: str, metric: str, **keys) -> str:
        if find_spec("transformers") is None:
            raise Unsupported("transformers is not installed.")
        samples = self._call("benchmarks.gpu_check.library_models:write", name, self.folder)
        model = {"model": f"hf/{self.folder / name}", "weights": None, "data": DataSettings(eval=samples)}
        result = self._job(**model, batch_size=2, **keys)
        value = result.figures[metric]
        assert value < 1 if metric == "perplexity_rise" else value > 90, f"{metric} is {value:.3g}"
        return f"{self._exported(result)}; {metric} {value:.3g}"

    def server(self, **keys) -> str:
        if find_spec("mlperf_loadgen") is None:
            raise Unsupported("LoadGen is not installed.")
        result = self._job(**keys)
        seen = f"p99 {result.figures['server.latency_p99_ms']:.3g} ms at {result.figures['server.rate']:.0f}/s"
        assert result.facts["server.valid"] == "true", f"{seen}, which does not hold"
        return seen

    def command(self, needs: str, *words: object) -> str:
        if find_spec(needs) is None:
            raise Unsupported(f"{needs} is not installed.")
        with self.log.open("w") as log:
            words = (sys.executable, "-m", *map(str, words))
            subprocess.run(words, cwd=self.folder, stdout=log, stderr=log, check=True, timeout=3 * TIMEOUT_S)
        return self.log.read_text().strip().rpartition("\n")[2]

    def _job(self, **keys) -> Result:
        settings = Settings(model="model.py:Net", weights="net.pt", data=IMAGES, batch_size=16, device=self.device)
        limits = {"measure": MeasureSettings(max_seconds=0.5), "timeout_seconds": TIMEOUT_S}
        settings = replace(settings, start_folder=str(self.folder), **limits, **keys)
        job = Job(sweep="check", index=0, name="job", cell=None, experiment="check", settings=settings)
        result = run_job(job, self.folder, lambda step: None)
        if result.outcome == "skipped":
            raise Unsupported(result.reason)
        assert result.outcome == "done", result.reason
        return result

    def _exported(self, result: Result) -> str:
        (folder := self.folder / f"export-{result.id}").mkdir()
        contents, check = write_checked_model(result, folder, self._call)
        seen = [f"{result.final.latency_ms.estimate:.3g} ms by {result.final.clock}"]
        seen.append(f"{check['latency_ms']:.3g} ms as an export")
        return "; ".join([*seen, *(f"finding {finding.name}" for finding in result.findings), *contents.limits])
